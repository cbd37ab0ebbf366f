// History: find a coil by its ID or its date.

import { coilLink, get } from "../api.js";
import { complain, fill, h, headings, row } from "../dom.js";
import * as format from "../format.js";

const search = { coil: "", from: "", to: "" }; // kept while a coil is open

/** The start of a day in the browser's time zone, as the store writes times. */
function midnight(date, daysLater) {
  const time = new Date(`${date}T00:00`);
  time.setDate(time.getDate() + daysLater);
  return Number.isNaN(time.getTime()) ? null : time.toISOString();
}

export const gradeTag = (coil) => (coil.ended ? h(`span.tag.${coil.grade}`, coil.grade) : h("span.tag.idle", "Open"));

export async function historyView(main) {
  const rows = h("tbody");
  const none = h("p.empty", { hidden: "" }, "No coil matches.");
  const more = h("button", { hidden: "", onclick: () => load(rows.children.length).catch(complain) }, "Show older coils");
  let asked = 0;

  async function load(skip) {
    const mine = ++asked;
    const found = await get("coils", { coil: search.coil.trim(), since: midnight(search.from, 0), before: midnight(search.to, 1), skip });
    if (mine !== asked) return;
    fill(rows, skip ? [...rows.children] : [], found.coils.map(line));
    [more.hidden, none.hidden] = [!found.more, rows.children.length > 0];
  }

  function field(label, name, attributes) {
    const oninput = (event) => {
      search[name] = event.target.value;
      load(0).catch(complain);
    };
    return h("label", label, h("input", { value: search[name], oninput, ...attributes }));
  }

  const columns = headings("Coil", "Started", "Camera", "Grade", "#Length", "#Coverage", "#Defects", "Reasons");
  main.append(h("section.panel",
    h("div.bar",
      field("Coil", "coil", { type: "search", placeholder: "Any part of its ID" }),
      field("From", "from", { type: "date" }),
      field("To", "to", { type: "date" })),
    h("div.scroll", h("table", columns, rows), none, more)));
  await load(0);
}

function line(coil) {
  const { totals } = coil;
  const reasons = coil.reasons.map(format.capital).join(" · ");
  return row(() => (location.hash = coilLink(coil.id)),
    h("td.name.clip", { title: coil.coil }, coil.coil),
    h("td", format.dateTime(coil.started)),
    h("td", coil.camera),
    h("td", gradeTag(coil)),
    h("td.number", format.along(totals.rows_total, coil.scale, 1)),
    h(`td.number${totals.gaps ? ".gap.toned" : ""}`, format.coverage(totals.coverage)),
    h("td.number", format.number(totals.defects)),
    h("td.why.clip.muted", { title: reasons }, reasons));
}
