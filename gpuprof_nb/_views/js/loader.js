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
  const style = document.head.appendChild(Object.assign(document.createElement("style"), { textContent: css }));
  const [{ adjust }, { Run }, { View }] = await Promise.all(["bokeh.js", "run.js", "view.js"].map((name) => import(urls[name])));
  adjust(scope.Bokeh);
  return (model) => new Run(model, (run) => new View(run, { Bokeh: scope.Bokeh, style }));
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

// A cell's output is this element, around a picture once there is a result. It is interactive while its widget lives.
if (!customElements.get("gpuprof-plot")) {
  customElements.define("gpuprof-plot", class extends HTMLElement {
    connectedCallback() {
      queueMicrotask(() => this.isConnected && page.runs.get(this.dataset.run)?.mount(this));
    }
    disconnectedCallback() {
      page.runs.get(this.dataset.run)?.unmount(this);
    }
  });
}

// anywidget drops every message to a model that took over 2 s to start, as on a busy machine. So they go past it.
async function hearDirectly(manager, id) {
  const model = await manager.get_model(id);
  const handle = Object.getPrototypeOf(model.constructor).prototype?._handle_comm_msg;
  if (handle) model.comm?.on_msg(handle.bind(model));
}

export default () => {
  let started;
  return {
    initialize({ model }) {
      const id = model.get("run");
      const bundle = bundleFor(model.get("bundle_key"));
      let run = null;
      const early = [];
      model.on("msg:custom", (content, buffers) => {
        if (content.bundle) bundle.supply(buffers[0]);
        else if (content.answers && !run) return; // to another tab
        else if (run) run.receive(content, buffers);
        else early.push([content, buffers]);
      });
      bundle.supply(model.get("bundle"));
      hearDirectly(model.widget_manager, id).catch(() => {}); // only Jupyter has such a manager
      model.send({ needsBundle: !bundle.supplied });
      started = bundle.ready.then((makeRun) => {
        page.runs.set(id, (run = makeRun(model)));
        for (const message of early.splice(0)) run.receive(...message);
        for (const host of document.querySelectorAll(`gpuprof-plot[data-run="${id}"]`)) run.mount(host);
        return run;
      });
      return () => {
        page.runs.delete(id);
        run?.close();
      };
    },
    render({ el }) {
      started.then((run) => run.mount(el));
      return () => started.then((run) => run.unmount(el));
    },
  };
};
