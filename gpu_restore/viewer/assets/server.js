// Requests to the viewer's server, and the saving of corrections there.
"use strict";

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const RETRY = 1500; // milliseconds
let sending = null; // a promise, while corrections are on their way

async function request(path, options = {}, query = {}) {
  let response;
  try {
    response = await fetch(`${path}?${new URLSearchParams({ stamp: DATA.stamp, ...query })}`, options);
  } catch (error) {
    throw options.signal?.aborted ? error : new Error("The viewer has stopped, or its tunnel has closed.");
  }
  if (response.ok) return response;
  const message = await response.text();
  // After an Apply in another tab, or a run, nothing on this page is current.
  // This tab's own Apply makes it inert and reloads it; a second reload would lose Apply's notes.
  const isStale = message.startsWith("The results have changed") && !document.body.inert;
  if (isStale) Promise.resolve(sending).then(() => location.reload());
  throw new Error(message);
}

// Asks until it has an answer. Meanwhile the page says what is wrong.
const troubles = new Map();
async function insist(ask) {
  const show = () => (byId("trouble").textContent = [...troubles.values()].at(-1) ?? "");
  for (;;) {
    try {
      const answer = await ask();
      troubles.delete(ask);
      show();
      return answer;
    } catch (error) {
      troubles.set(ask, `${error.message} Trying again.`);
      show();
      await pause(RETRY);
    }
  }
}

const fetchArray = async (Kind, path, options) => new Kind(await (await request(path, options)).arrayBuffer());
const getArray = (Kind, path) => insist(() => fetchArray(Kind, path));
const getJson = (path) => insist(async () => (await request(path)).json());
const post = (path, content) => request(path, { method: "POST", body: JSON.stringify(content) });

// What this tab keeps over a reload, and so over Apply. It goes by the address's token, since the
// same port may later serve another folder.
const recall = (name, otherwise) => JSON.parse(sessionStorage.getItem(location.pathname + name)) ?? otherwise;
const remember = (name, value) => sessionStorage.setItem(location.pathname + name, JSON.stringify(value));

// Corrections go one request after another, so the last one made is the last one written.
function saveCorrections(areas) {
  const unsent = []; // pairs of an address and what to send there
  let fault = null;

  const show = () => {
    const count = GATES.corrections.length + areas.waiting;
    byId("apply").disabled = !count;
    byId("apply").textContent = count ? `Apply ${counted(count, "correction")}` : "Apply";
    if (fault) tell(`Not saved. ${fault}`, true);
    else if (sending) tell("Saving\u2026");
    else tell(count ? "Saved in the results folder. Types and tables follow when you apply them." : "");
  };

  async function send() {
    while (unsent.length) {
      const next = unsent.shift();
      try {
        await post(...next);
        fault = null;
      } catch (error) {
        unsent.unshift(next);
        fault = error.message;
        show();
        await pause(RETRY);
      }
    }
    sending = null;
    show();
  }

  function save(path, content) {
    const last = unsent.at(-1);
    // A drag makes many gates, which can go together.
    if (path === "corrections" && last?.[0] === path) last[1] = [...byGate([...last[1], ...content]).values()];
    else unsent.push([path, content]);
    sending ??= send();
    show();
  }

  GATES.addEventListener("correct", ({ detail }) => save("corrections", detail));
  areas.addEventListener("correct", ({ detail }) => save("area", detail));
  addEventListener("beforeunload", (event) => sending && event.preventDefault());
  UNDO.steps = recall("undo", []);
  addEventListener("pagehide", () => remember("undo", UNDO.steps));
  byId("apply").onclick = async () => {
    await sending;
    tell("Applying. No image is measured again.");
    document.body.inert = true;
    try {
      await post("apply", null);
      location.reload();
    } catch (error) {
      document.body.inert = false;
      tell(error.message, true);
    }
  };
  GATES.restore(DATA.corrections);
  show();
  if (DATA.notes.length) tell(DATA.notes.join(" "));
}
