project:
  output-dir: _nbdev_docs

website:
  title: "vqa_cf"
  site-url: "/"
  description: "Find and remove the shortcuts in visual question answering data sets"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
