// Changes to our own copy of BokehJS. The user's plots have another.
export function adjust(Bokeh) {
  // A button held for 300 ms would be a long press, which never turns into a pan. This is a timer's longest.
  Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 2 ** 31 - 1;

  // With each painting it writes the same style sheets again, and reads styles that we never set.
  // Each read after a write makes the browser work out the notebook's styles anew.
  Bokeh.require("core/visuals/visual").VisualProperties.prototype._get_css_value = () => "";
  const sheet = Bokeh.require("core/dom").InlineStyleSheet.prototype;
  const write = sheet._update;
  sheet._update = function (css) {
    if (css !== this.css) write.call(this, css);
  };
}
