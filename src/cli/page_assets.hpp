// The style and the script of the `explain` page. The page reads well without the script.
#pragma once

#include <string_view>

namespace hostjit::cli {

inline constexpr std::string_view page_style = R"css(
:root { color-scheme: light dark; --paper: #fafaf8; --card: #fff; --ink: #1d2330; --faint: #667085;
  --rule: #e2e4e9; --bound: #c2255c; --light: 80%; --plot: 400px; --headroom: 8px;
  --mono: ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace; }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14171e; --card: #1c2029; --ink: #e6e8ee; --faint: #98a2b3; --rule: #303643;
    --bound: #ff7aa8; --light: 34%; } }
* { box-sizing: border-box; }
body { margin: 0 auto; max-width: 1280px; padding: 24px 28px 60px; background: var(--paper);
  color: var(--ink); font: 14px/1.45 system-ui, "Liberation Sans", sans-serif; }
h1 { margin: 0; font: 600 24px var(--mono); overflow-wrap: anywhere; }
h2 { margin: 26px 0 4px; font-size: 17px; }
summary { margin-top: 22px; cursor: pointer; }
summary h2 { display: inline; }
p { margin: 4px 0 10px; color: var(--faint); }
a { color: inherit; }
code, pre { font: 12px/1.5 var(--mono); margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(190px, 1fr)); gap: 12px; }
.figures div, figure, table { background: var(--card); border: 1px solid var(--rule);
  border-radius: 8px; }
.figures div { padding: 10px 14px; color: var(--faint); }
.figures b { display: block; font-size: 22px; color: var(--ink); }
figure { margin: 0; padding: 4px 16px 8px 6px; display: grid;
  grid-template-columns: 78px minmax(0, 1fr); }
.offsets, .plot, .steps, .times { position: relative; }
.offsets, .plot { height: var(--plot); margin-top: var(--headroom); }
.offsets span, .times span { position: absolute; font-size: 11px; color: var(--faint);
  white-space: nowrap; }
.offsets { grid-column: 1; }
.offsets span { right: 8px; transform: translateY(50%); }
#scroll { overflow-x: auto; }
#sheet { overflow: hidden; }
.plot { border: solid var(--faint); border-width: 0 0 1px 1px; }
.plot a, .steps a { position: absolute; min-width: 1px; min-height: 1px; overflow: hidden;
  background: hsl(var(--hue) 62% var(--light)); text-decoration: none; }
.plot a { box-shadow: inset 0 0 0 .6px hsl(var(--hue) 45% 42%); border-radius: 2px;
  container-type: size; display: grid; place-content: center; font: 11px/1.2 var(--mono);
  white-space: nowrap; text-align: center; }
.plot a span { max-width: 94cqw; overflow: hidden; text-overflow: ellipsis; }
@container (width < 26px) or (height < 13px) { .plot a span { display: none; } }
@container (width < 56px) or (height < 32px) { .plot a span + span { display: none; } }
.plot a:hover, .steps a:hover { outline: 2px solid var(--ink); z-index: 1; }
.peak, .bound { border-top: 2px solid var(--ink); }
.bound { border-top: 2px dashed var(--bound); }
.plot .peak, .plot .bound { position: absolute; left: 0; right: 0; pointer-events: none; z-index: 2; }
.legend { grid-column: 2; padding-top: 6px; font-size: 12px; }
.legend span { display: inline-block; width: 26px; margin-right: 6px; vertical-align: middle; }
.legend .bound { margin-left: 16px; }
.steps { height: 20px; margin-top: 5px; }
.steps a { height: 100%; container-type: inline-size; text-align: center; font-size: 11px; }
@container (width < 28px) { .steps a span { display: none; } }
.nested { border-bottom: 3px solid var(--ink); }
.times { height: 20px; }
.times:not(:has(span)) { height: 6px; }
figcaption { grid-column: 2; display: flex; gap: 20px; justify-content: space-between;
  color: var(--faint); font-size: 12px; }
#pointed { white-space: nowrap; overflow: hidden; text-overflow: ellipsis; }
figcaption label { white-space: nowrap; }
input { vertical-align: middle; }
table { width: 100%; border-spacing: 0; margin-top: 8px; }
th, td { padding: 6px 12px; text-align: left; vertical-align: baseline; }
th { color: var(--faint); font-weight: 500; font-size: 12px; }
td { border-top: 1px solid var(--rule); }
td:first-child, .name { min-width: 6em; }
tr:target { background: hsl(48 90% var(--light)); }
.name { white-space: nowrap; }
i { display: inline-block; width: 10px; height: 10px; margin-right: 7px; border-radius: 2px;
  background: hsl(var(--hue) 62% var(--light)); box-shadow: 0 0 0 .6px hsl(var(--hue) 45% 42%); }
)css";

inline constexpr std::string_view page_script = R"js(
const [scroller, sheet, zoom, pointed] =
    ["scroll", "sheet", "zoom", "pointed"].map((id) => document.getElementById(id));
if (sheet) {
  sheet.onmouseover = (event) => {
    const shape = event.target.closest("a");
    if (shape) pointed.textContent = shape.title.replaceAll("\n", " \u00b7 ");
  };
  zoom.oninput = () => {
    const middle = (scroller.scrollLeft + scroller.clientWidth / 2) / sheet.offsetWidth;
    const scale = 2 ** zoom.value;
    sheet.style.width = `${100 * scale}%`;
    scroller.scrollLeft = middle * sheet.offsetWidth - scroller.clientWidth / 2;
  };
}
// A link may lead into a table that is folded away.
document.onclick = (event) => {
  const row = document.getElementById(event.target.closest("a")?.hash.slice(1));
  row?.closest("details")?.setAttribute("open", "");
};
)js";

}  // namespace hostjit::cli
