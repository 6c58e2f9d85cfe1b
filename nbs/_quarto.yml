# nbdev writes nbdev.yml, with the title and the output folder, each time that it renders.
project:
  type: website

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    html-math-method: mathml  # needs no network
    grid:
      body-width: 1000px  # fits a line of code
    # Quarto would otherwise rebuild the tables inside a report, and read their text as Markdown.
    html-table-processing: none

website:
  page-navigation: true
  search: true
  sidebar:
    style: docked
    collapse-level: 1

metadata-files: [nbdev.yml, sidebar.yml]
