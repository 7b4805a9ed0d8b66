// Draws the ring.

/** @import { Link, Model, Peer, Ring } from "./types.js" */
/** @import { Labeller } from "./format.js" */
/** @import { Place } from "./layout.js" */
import { classes, fill, find, keep, setAttributes, svg } from "./dom.js";
import { duration, hue, layers, plural, speed, stageName } from "./format.js";
import { Layout } from "./layout.js";

const calm = matchMedia("(prefers-reduced-motion: reduce)");

/**
 * @typedef {object} Scene
 * @property {Model} model
 * @property {Ring} ring
 * @property {string[][]} routes Those in use, or else the last one.
 * @property {Labeller} label
 * @property {((peer: string) => void) | undefined} onClick
 */

/** @param {Scene} scene */
export function drawRing(scene) {
  const layout = new Layout(scene.model.stages.length, scene.ring.peers, new Set(scene.routes.flat()));
  const links = scene.ring.links.flatMap((link) => {
    const [start, end] = [layout.places.get(link.from), layout.places.get(link.to)];
    return start && end ? [{ ...link, start, end }] : [];
  });
  setAttributes(find("#diagram"), { viewBox: layout.viewBox() });
  drawStages(scene, layout);
  drawArcs(scene, layout, links);
  drawDials(scene, layout, links);
  drawNodes(scene, layout);
}

/**
 * @param {string[]} route
 * @param {Link} link
 */
export function isOn(route, link) {
  return link.usable && route.some((id, i) => id === link.from && route[(i + 1) % route.length] === link.to);
}

/** @param {{x: number, y: number}} point */
function moveTo({ x, y }) {
  return `translate(${x} ${y})`;
}

/**
 * @param {Scene} scene
 * @param {Layout} layout
 */
function drawStages({ model, ring }, layout) {
  fill(find("#stages"), model.stages.map((held, stage) => {
    const [outer, inner] = [layout.point({ stage, radius: layout.outer }), layout.point({ stage, radius: layout.inner })];
    const more = (ring.holders[stage] ?? 0) - (layout.drawn[stage] ?? 0);
    const name = stageName(model, stage) + (more > 0 ? ` +${more}` : "");
    const caption = layout.roomy
      ? [svg("text", { class: "name", y: -4 }, name), svg("text", { class: "layers", y: 14 }, layers(held.layers))]
      : [svg("text", { y: 5 }, String(stage))];
    return svg("g", { class: classes({ stage: true, missing: ring.gap?.stage === stage || !ring.holders[stage] }) },
      svg("line", { x1: outer.x, y1: outer.y, x2: inner.x, y2: inner.y, "stroke-width": 2 * layout.nodeRadius + 14 }),
      svg("g", { transform: moveTo(layout.caption(stage)) }, ...caption));
  }));
}

/** @typedef {Link & {start: Place, end: Place}} PlacedLink */

/**
 * @param {Scene} scene
 * @param {Layout} layout
 * @param {PlacedLink[]} links
 */
function drawArcs({ ring, routes }, layout, links) {
  keep(find("#arcs"), links, () => svg("path"), (arc, link) => {
    const routed = routes.some((route) => isOn(route, link));
    setAttributes(arc, {
      d: layout.path(link.start, link.end),
      class: classes({ arc: true, unusable: !link.usable, routed, flowing: routed && ring.routes.length }),
    });
  });
}

/**
 * @param {Scene} scene
 * @param {Layout} layout
 * @param {PlacedLink[]} links
 */
function drawDials({ label }, layout, links) {
  const known = links.flatMap(({ rotation, ...link }) => (rotation ? [{ ...link, ...rotation }] : []));
  const create = () => svg("g", {}, svg("title"), svg("circle", { class: "ripple", r: 10 }), svg("circle", { r: 10 }), svg("line", { y2: -6 }));
  keep(find("#dials"), known, create, (dial, link) => {
    if (dial.dataset.epoch && dial.dataset.epoch !== link.epoch && !calm.matches) {
      find(".ripple", dial).animate([{ opacity: 0.8, scale: 1 }, { opacity: 0, scale: 3.4 }], { duration: 1100, easing: "ease-out" });
    }
    setAttributes(dial, {
      transform: `${moveTo(layout.dial(link.start, link.end))} scale(${Math.min(1, layout.nodeRadius / 20)})`,
      class: classes({ dial: true, unusable: !link.usable }),
      "data-epoch": link.epoch,
    });
    if (!dial.dataset.first) dial.dataset.first = String(link.count);
    dial.style.setProperty("--hue", hue(link.epoch));
    dial.style.setProperty("--turn", `${360 * (link.count - Number(dial.dataset.first)) + Number(hue(link.epoch))}deg`);
    fill(find("title", dial), [`${label(link.from)} → ${label(link.to)}: epoch ${link.epoch.slice(0, 6)}, round trip ${duration(link.rtt_seconds)}`]);
  });
}

/**
 * @param {Scene} scene
 * @param {Layout} layout
 */
function drawNodes({ ring, routes, label, onClick }, layout) {
  const placed = ring.peers.flatMap((peer) => {
    const place = layout.places.get(peer.id);
    return place ? [{ ...peer, place }] : [];
  });
  /** @param {Peer} peer */
  const create = (peer) => {
    const load = svg("g", { class: "load", transform: "translate(17 -16)" }, svg("circle", { r: 9.5 }), svg("text"));
    const node = svg("g", {}, svg("title"), svg("circle", { class: "body", r: 22 }), svg("text", { class: "label" }), load);
    if (peer.local) node.addEventListener("click", () => onClick?.(peer.id));
    return node;
  };
  keep(find("#nodes"), placed, create, (node, peer) => {
    const routed = peer.state !== "stopped" && routes.some((route) => route.includes(peer.id));
    setAttributes(node, {
      transform: `${moveTo(layout.point(peer.place))} scale(${layout.nodeRadius / 22})`,
      class: classes({ node: true, [peer.state]: true, routed, loaded: peer.sessions, switchable: onClick && peer.local }),
    });
    const doing = peer.state === "serving" ? `${speed(peer.speed)} tokens a second, ${plural(peer.sessions, "session")}` : (peer.why ?? peer.state);
    fill(find("title", node), [`${peer.name}: ${doing}`]);
    fill(find(".label", node), [label(peer.id)]);
    fill(find(".load text", node), [String(peer.sessions)]);
  });
}
