name: Site

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: site-${{ github.ref }}

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: quarto-dev/quarto-actions/setup@v2
        with:
          version: 1.9.38
      - run: make setup
      - name: Install a browser and a maths font for the site's tests
        run: |
          .venv/bin/playwright install --with-deps chromium
          sudo apt-get install -y fonts-dejavu
      - run: make docs
      - name: Check that README.md is what the home page gives
        run: make readme && git diff --exit-code README.md
      - uses: actions/upload-pages-artifact@v4
        with:
          path: _docs

  publish:
    # Set this variable once the repository's Pages source is GitHub Actions.
    if: github.ref == 'refs/heads/main' && vars.PUBLISH_SITE == 'true'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
