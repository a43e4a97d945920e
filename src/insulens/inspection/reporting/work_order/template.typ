// One part of a work order: the summary if it starts at page 1, and otherwise tower sheets.
// content.py defines the fields.
#let order = json(bytes(sys.inputs.order))
#let first-page = int(sys.inputs.page)
#let muted = rgb("#525d68")
#let rule = 0.5pt + rgb("#b9c0c7")
#let highlight-fill = rgb("#ffe08a")

#set text(font: ("Arial", "Liberation Sans", "Libertinus Serif", "Droid Sans Fallback"), size: 9.5pt)
#set page(
  paper: "a4",
  margin: (x: 16mm, top: 22mm, bottom: 20mm),
  footer: context text(size: 8pt, fill: muted)[
    Work order: #order.title, #order.issue_date
    #h(1fr) Page #(first-page + here().page() - 1)
  ],
)
#set table(stroke: (x: none, y: rule), inset: (x: 4pt, y: 4.5pt))
#show table.cell.where(y: 0): strong
#show heading.where(level: 1): set text(size: 18pt)
#show heading.where(level: 2): set block(above: 18pt, below: 8pt)
#show link: set text(fill: rgb("#0b57d0"))
// A long word, such as a path, would otherwise overflow its cell.
#show regex("[!-~]{24,}"): word => word.text.clusters().chunks(6).map(array.join).join(sym.zws)

#let format-severity(name, color) = text(fill: rgb(color), weight: "bold", name)

#let format-location(location) = if location != none { link(location.map_url, location.text) }

// Rows of (name, value), without those whose value is empty.
#let format-fields(..rows) = grid(
  columns: (24mm, 1fr),
  column-gutter: 2mm,
  row-gutter: 5.5pt,
  ..rows
    .pos()
    .filter(((_, value)) => value not in (none, ""))
    .map(((name, value)) => (text(fill: muted, name), value))
    .flatten(),
)

#let format-blank(label) = stack(
  v(9mm),
  line(length: 100%, stroke: 0.5pt),
  v(3pt),
  text(size: 8pt, fill: muted, label),
)

#let format-image(name, width) = if name == none {
  text(fill: muted)[No image]
} else {
  layout(_ => {
    let full-width = image(name, width: width)
    if measure(full-width).height <= 46mm { full-width } else { image(name, height: 46mm) }
  })
}

#let format-defect(number, defect) = block(
  // A long comment may exceed a page.
  breakable: defect.comment.len() > 600 or defect.comment.split("\n").len() > 10,
  width: 100%,
  stroke: (top: rule),
  inset: (top: 8pt),
  above: 12pt,
  {
    block(sticky: true, text(size: 11pt)[
      #box(square(size: 9pt, stroke: 0.7pt)) #h(3pt) #strong[#number. #defect.label]
      #h(6pt) #format-severity(defect.severity, defect.severity_color)
      #if defect.due != "" [#h(6pt) due #defect.due]
      #if defect.is_open [#h(6pt) #highlight(fill: highlight-fill, extent: 2pt)[*NOT REVIEWED*]]
      #h(1fr) #text(size: 8pt, fill: muted, defect.id)
    ])
    grid(
      columns: (46mm, 60mm, 1fr),
      column-gutter: 3mm,
      format-image(defect.close_up, 46mm),
      format-image(defect.overview, 60mm),
      format-fields(
        ("On the tower", defect.location_on_tower),
        ("Circuit", defect.circuit),
        ("Phase", defect.phase),
        ("Action", defect.action),
        ("Coordinates", format-location(defect.location)),
        ("Position from", defect.position_source),
        ("Seen in views", defect.views),
        ("History", defect.history),
        ("Confirmed", (defect.reviewer + " " + defect.review_date).trim()),
        ("Photo", defect.photo),
      ),
    )
    if defect.comment != "" { format-fields(("Comment", defect.comment)) }
  },
)

#let format-tower(tower) = page(
  header: text(fill: muted)[#strong(tower.name) #h(6pt) #tower.line],
  {
    heading(tower.name)
    format-fields(
      ("Line", tower.line),
      ("Coordinates", format-location(tower.location)),
      ..tower.attributes.pairs(),
      ("Review signed", tower.sign_off),
    )
    for (index, defect) in tower.defects.enumerate(start: 1) {
      // The sign-off line never stands alone on a page.
      block(sticky: index == tower.defects.len(), format-defect(tower.first_number + index - 1, defect))
    }
    block(breakable: false, above: 10pt, grid(
      columns: (2fr, 1fr, 2fr),
      column-gutter: 6mm,
      ..("Work completed by", "Date", "Signature").map(format-blank),
    ))
  },
)

#let defective-towers = order.towers.filter(tower => tower.defects.len() > 0)
#let unfinished-towers = order.towers.filter(tower => tower.coverage_gaps != "")

#let format-summary() = [
  = Work order: #order.title

  #format-fields(
    ("Issued", order.issue_date),
    ("Flown", order.flight_dates),
    (
      "Defects",
      order
        .severity_counts
        .filter(((_, _, count)) => count > 0)
        .map(((name, color, count)) => [#count #format-severity(name, color)])
        .join(", ", default: "None listed"),
    ),
    ("Towers", order.status_counts.map(((name, count)) => name + ": " + str(count)).join(", ")),
    ("Note", order.note),
  )

  #for warning in order.warnings {
    block(fill: highlight-fill, inset: 6pt, width: 100%, warning)
  }

  #if defective-towers.len() > 0 [
    == Towers to repair
    #table(
      columns: (2fr, 2fr, 4fr, 1.6fr, 1.7fr),
      table.header[Tower][Line][Defects][Worst][First due],
      ..for tower in defective-towers {
        let labels = tower.defects.map(defect => (
          defect.label + if defect.is_open { " (not reviewed)" }
        ))
        let worst = tower.defects.first()
        (
          tower.name,
          tower.line,
          labels.dedup().map(x => str(labels.filter(y => y == x).len()) + " × " + x).join(", "),
          format-severity(worst.severity, worst.severity_color),
          tower.defects.map(x => x.due).filter(x => x != "").sorted().first(default: ""),
        )
      },
    )
  ]

  #if unfinished-towers.len() > 0 [
    == To re-fly or check
    #table(
      columns: (1fr, 4fr),
      table.header[Tower][Reason],
      ..for tower in unfinished-towers { (tower.name, tower.coverage_gaps) },
    )
    The spreadsheet's sheet Towers names the photos and strings, and the towers without photos.
  ]

  #block(breakable: false, above: 14pt, grid(
    columns: (2fr, 1fr, 2fr),
    column-gutter: 6mm,
    ..("Approved by", "Date", "Signature").map(format-blank),
  ))
]

#if first-page == 1 { format-summary() } else { order.towers.map(format-tower).join() }
