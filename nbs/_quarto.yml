# scripts/build_site.py puts this file above a copy of the repository, so paths start from there.
# It also writes navigation.yml, which lists every page.
project:
  type: website
  output-dir: _docs

# Read lists, headings, quotes and @ as GitHub does, so that a page means the same in both places.
from: markdown+gfm_auto_identifiers+lists_without_preceding_blankline-citations-smart

format:
  html:
    theme: [cosmo, nbs/styles.scss]
    toc: true
    tbl-colwidths: false  # or columns of any length share the width equally
    html-math-method: mathml  # needs no network
    grid:
      sidebar-width: 300px
      body-width: 1000px  # fits a line of code
    # Quarto would otherwise rebuild the tables inside a report, and read their text as Markdown.
    html-table-processing: none

website:
  title: vqa_cf
  page-navigation: true
  search: true
  sidebar:
    style: docked
    collapse-level: 1

metadata-files: [navigation.yml]
