# Folders in reading order; a new notebook in any of them is listed without a change here.
website:
  sidebar:
    contents:
      - text: Home
        href: index.ipynb
      - section: Data
        contents: data/*.ipynb
      - section: Encoders
        contents: encoders/*.ipynb
      - section: Shortcuts
        contents: shortcuts/*.ipynb
      - section: Text
        contents: text/*.ipynb
      - section: Images
        contents: images/*.ipynb
      - section: Models
        contents: models/*.ipynb
      - section: Training
        contents: training/*.ipynb
      - section: Evaluation
        contents: evaluation/*.ipynb
      - section: Apps
        contents: apps/*.ipynb
