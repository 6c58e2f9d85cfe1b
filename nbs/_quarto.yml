# nbdev's commands use this file as it is, and see only the notebooks. For the whole site,
# scripts/build_site.py puts it and site/ above a copy of the repository, and lists the pages.
# nbdev.yml is not read; `nbdev-readme` only requires that it exists.
project:
  type: website
  output-dir: _nbdev_docs

# Read lists, headings, quotes and @ as GitHub does, so that a page means the same there.
from: markdown+gfm_auto_identifiers+lists_without_preceding_blankline-citations-smart
tbl-colwidths: false  # or columns of any length share the width equally
filters: [site/filter.lua]

format:
  html:
    theme: [cosmo, site/styles.scss]
    include-after-body: [site/keyboard.html, site/search.html]
    toc: true
    html-math-method: mathml  # needs no network
    grid:  # a line of code fits in a window of 1280 px
      sidebar-width: 250px
      body-width: 900px
      margin-width: 190px
      gutter-width: 1rem
    # Quarto would otherwise rebuild the tables inside a report, and read their text as Markdown.
    html-table-processing: none

website:
  title: vqa_cf
  page-navigation: true
  search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents: auto
