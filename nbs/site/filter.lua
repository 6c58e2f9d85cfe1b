-- As on GitHub, the text of `![text](picture)` is the picture's alt text, not a caption.
local function alt_text(figure)
  local image = figure.content[1].content[1]
  local text = pandoc.utils.stringify(figure.caption.long)
  if quarto.doc.is_format("gfm") then
    return pandoc.RawBlock("markdown", ("![%s](%s)\n"):format(text, image.src))
  end
  image.caption, image.attributes["fig-alt"] = {}, text
  return pandoc.Para({ image })
end

if not quarto.doc.is_format("gfm") then
  return { { Figure = alt_text } }
end

-- `nbdev-readme` turns nbs/index.ipynb into README.md, one folder up, so relative links must move.
local function from_root(target)
  if target:match("^%a+:") or target:match("^#") then
    return target
  end
  return target:match("^%.%./(.*)") or "nbs/" .. target
end

return {
  {
    Link = function(link)
      link.target = from_root(link.target)
      return link
    end,
    Image = function(image)
      image.src = from_root(image.src)
      return image
    end,
    Figure = alt_text,
    Pandoc = function(page)
      local note = "<!-- Made from nbs/index.ipynb by `make readme`. Edit the notebook. -->"
      page.blocks:insert(1, pandoc.RawBlock("html", note))
      return page
    end,
  },
}
