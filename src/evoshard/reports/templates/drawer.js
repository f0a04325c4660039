
const parsed = new Promise((done) => document.addEventListener("DOMContentLoaded", done));

const LINE_KINDS = [
  [/^(diff |index |\+\+\+ |--- )/, "file"],
  [/^@@/, "hunk"],
  [/^\+/, "added"],
  [/^-/, "removed"],
];

function patchView(patch) {
  const runs = [];
  for (const line of patch.replace(/\n$/, "").replaceAll("\r", "\u240d").split("\n")) {
    const kind = LINE_KINDS.find(([pattern]) => pattern.test(line))?.[1] ?? "";
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, text: "" });
    runs.at(-1).text += line + "\n";
  }
  const lines = runs.map((run) => element("span", run.kind, run.text));
  return element("pre", "patch", element("code", "", lines));
}

function messageView([node, role, text]) {
  const heading = element("header", "", element("b", "", role), node && ` (${node})`);
  const view = element("div", "message", role && heading, element("pre", "", text));
  view.dataset.role = role;
  return view;
}

/** A section whose content is made when it is first opened. */
function fold(heading, open, content) {
  const section = element("details", "", element("summary", "", heading));
  const fill = () => section.children.length === 1 && section.append(content());
  section.addEventListener("toggle", fill);
  section.open = open;
  if (open) fill();
  return section;
}

function trialView(trial) {
  const list = (items, className) =>
    element("ul", className, items.map((item) => element("li", "", item)));
  const facts = trial.facts.flatMap(([name, text]) => [
    element("dt", "", name),
    element("dd", "", text),
  ]);
  const unlisted = trial.failed_count - trial.failed.length;
  const failed = unlisted ? [...trial.failed, `and ${unlisted} more`] : trial.failed;
  const messages = () => element("div", "", trial.messages.map(messageView));
  const lack = trial.patch === null ? "No patch was recorded." : "The patch is empty.";
  return element(
    "div",
    "trial",
    element("dl", "facts", facts),
    trial.flags.length && fold("Flags", true, () => list(trial.flags, "flags")),
    failed.length &&
      fold(`Failed tests (${trial.failed_count})`, failed.length <= 10, () => list(failed, "code")),
    trial.patch ? fold("Patch", true, () => patchView(trial.patch)) : element("p", "muted", lack),
    trial.turns.length && fold(`Turns (${trial.turns.length})`, false, () => list(trial.turns, "")),
    trial.messages.length && fold("Trajectory", false, messages),
    trial.log && fold("Test output", false, () => element("pre", "log", trial.log)),
    trial.notes.map((note) => element("p", "muted", note)),
  );
}

/** Returns a function that shows a row's trials beside the page. */
function makeDrawer(packSize) {
  const drawer = byId("drawer");
  let latest = null;
  byId("close").addEventListener("click", () => drawer.close());
  drawer.addEventListener("click", (event) => event.target === drawer && drawer.close());

  return async function open(row) {
    latest = row;
    await parsed;
    const packs = document.querySelectorAll("script.pack");
    const unpacked = new Map();
    const trials = await Promise.all(
      row.trials.map(async (place) => {
        const number = Math.floor(place / packSize);
        if (!unpacked.has(number)) unpacked.set(number, unpack(packs[number]));
        return (await unpacked.get(number))[place % packSize];
      }),
    );
    if (latest !== row) return;
    const alone = trials.length === 1 && !trials[0].heading;
    const views = trials.map((trial) => {
      if (alone) return trialView(trial);
      const heading = [trial.heading, " ", badge(trial.status)];
      const side = fold(heading, trials.length <= 2, () => trialView(trial));
      side.className = "side";
      return side;
    });
    byId("drawer-title").replaceChildren(row.title, " ", alone ? badge(trials[0].status) : "");
    byId("drawer-body").replaceChildren(...views);
    if (!drawer.open) drawer.showModal();
    byId("drawer-body").scrollTop = 0;
  };
}
