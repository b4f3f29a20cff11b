// The widget's module. It is saved with a notebook's widget state, so it only fetches and starts the rest.
const page = (globalThis[Symbol.for("gpuprof")] ??= { bundles: new Map(), runs: new Map() });

function moduleUrl(source) {
  return URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
}

async function unpack(bytes) {
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { bokeh, modules, css } = await new Response(stream).json();
  // BokehJS installs itself on `this`. A private one leaves the user's own window.Bokeh alone.
  const scope = {};
  (await import(moduleUrl(`export default function () {${bokeh}\n}`))).default.call(scope);
  const urls = {};
  for (const [name, source] of modules) {
    urls[name] = moduleUrl(source.replace(/from "\.\/(.+?)"/g, (_, file) => `from "${urls[file]}"`));
  }
  document.head.append(Object.assign(document.createElement("style"), { textContent: css }));
  const [{ Run }, { View }] = await Promise.all([import(urls["run.js"]), import(urls["view.js"])]);
  // Bokeh takes a button held for 300 ms as a long press, which never turns into a pan. This is a timer's longest.
  scope.Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 2 ** 31 - 1;
  return (send) => new Run((run) => new View(run, { Bokeh: scope.Bokeh }), send);
}

// One load serves the whole page, whichever widget brings the bytes.
function bundleFor(key) {
  if (!page.bundles.has(key)) {
    const bundle = { supplied: false };
    bundle.ready = new Promise((resolve) => {
      bundle.supply = (bytes) => {
        if (bundle.supplied || !bytes?.byteLength) return;
        bundle.supplied = true;
        resolve(unpack(bytes));
      };
    });
    page.bundles.set(key, bundle);
  }
  return page.bundles.get(key);
}

// A saved result is this element around a picture. It becomes interactive while its widget lives.
if (!customElements.get("gpuprof-plot")) {
  customElements.define("gpuprof-plot", class extends HTMLElement {
    connectedCallback() {
      queueMicrotask(() => page.runs.get(this.dataset.run)?.mountResult(this));
    }
    disconnectedCallback() {
      page.runs.get(this.dataset.run)?.unmount(this);
    }
  });
}

export default () => {
  let started;
  return {
    initialize({ model }) {
      const id = model.get("run");
      const bundle = bundleFor(model.get("bundle_key"));
      let run = null;
      let early = [];
      model.on("msg:custom", (content, buffers) => {
        if (content.bundle) bundle.supply(buffers[0]);
        else if (content.answers && !run) return; // to another tab
        else if (run) run.receive(content, buffers);
        else if (content.replace) early = [[content, buffers]];
        else early.push([content, buffers]);
      });
      bundle.supply(model.get("bundle"));
      model.send({ needsBundle: !bundle.supplied });
      started = bundle.ready.then((makeRun) => {
        run = makeRun((question) => {
          try {
            model.send(question);
          } catch {
            // The kernel has gone. The view says that it is waiting.
          }
        });
        run.onFinal = () => {
          for (const host of document.querySelectorAll(`gpuprof-plot[data-run="${id}"]`)) run.mountResult(host);
        };
        page.runs.set(id, run);
        for (const message of early.splice(0)) run.receive(...message);
        return run;
      });
      return () => {
        page.runs.delete(id);
        run?.close();
      };
    },
    render({ el }) {
      started.then((run) => run.mountLive(el));
      return () => started.then((run) => run.unmount(el));
    },
  };
};
