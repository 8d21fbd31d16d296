// Requests to the viewer's server, and the saving of corrections there.
"use strict";

async function request(path, options = {}, query = {}) {
  let response;
  try {
    response = await fetch(`${path}?${new URLSearchParams({ stamp: DATA.stamp, ...query })}`, options);
  } catch (error) {
    throw options.signal?.aborted ? error : new Error("The viewer has stopped, or its tunnel has closed.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const getJson = async (path) => (await request(path)).json();
const getArray = async (Kind, path, options) => new Kind(await (await request(path, options)).arrayBuffer());

// Corrections go one request after another, so the last one made is the last one written.
function saveCorrections() {
  let unsent = [];
  let sending = null;
  let fault = null;

  const show = () => {
    const count = GATES.corrections.length;
    byId("apply").disabled = !count;
    byId("apply").textContent = count ? `Apply ${counted(count, "correction")}` : "Apply";
    if (fault) tell(`Not saved. ${fault}`, true);
    else if (sending) tell("Saving\u2026");
    else tell(count ? `Saved in ${DATA.file}. Types and tables follow when you apply them.` : "");
  };

  async function send() {
    while (unsent.length) {
      const rows = [...byGate(unsent).values()];
      unsent = [];
      try {
        await request("corrections", { method: "POST", body: JSON.stringify(rows) });
        fault = null;
      } catch (error) {
        [unsent, fault] = [[...rows, ...unsent], error.message];
        show();
        await new Promise((resolve) => setTimeout(resolve, 2000));
      }
    }
    sending = null;
    show();
  }

  GATES.addEventListener("correct", ({ detail }) => {
    unsent.push(...detail);
    sending ??= unsent.length ? send() : null;
    show();
  });
  addEventListener("beforeunload", (event) => sending && event.preventDefault());
  byId("apply").onclick = async () => {
    await sending;
    tell("Applying. No image is measured again.");
    document.body.inert = true;
    try {
      await request("apply", { method: "POST" });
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
