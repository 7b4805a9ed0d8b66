// Where things go in the diagram. Stages stand clockwise round a circle from the top, and a stage's holders on orbits of their own.

/** @import { Peer } from "./types.js" */

const outerOrbit = 172;
const maxOrbits = 4;

/** @typedef {{stage: number, radius: number}} Place */

export class Layout {
  /**
   * @param {number} stages
   * @param {Peer[]} peers
   * @param {Set<string>} favoured Who is drawn first, if a stage has more holders than orbits.
   */
  constructor(stages, peers, favoured) {
    const byStage = Array.from({ length: stages }, (_, stage) => {
      const all = peers.filter((peer) => peer.stage === stage);
      const drawn = all.toSorted((a, b) => Number(favoured.has(b.id)) - Number(favoured.has(a.id))).slice(0, maxOrbits);
      return all.filter((peer) => drawn.includes(peer));
    });
    const orbits = Math.max(1, ...byStage.map((holders) => holders.length));
    const spacing = orbits <= 2 ? 54 : 84 / (orbits - 1);
    this.stages = stages;
    this.outer = outerOrbit;
    this.inner = outerOrbit - spacing * (orbits - 1);
    this.nodeRadius = Math.min(spacing * 0.41, (this.inner * Math.PI * 0.7) / stages);
    /** Whether there is room for stages' names, and not just their numbers. */
    this.roomy = stages <= 8;
    this.drawn = byStage.map((holders) => holders.length);
    /** @type {Map<string, Place>} */
    this.places = new Map(byStage.flatMap((holders) => holders.map(({ id, stage }, orbit) => [id, { stage, radius: outerOrbit - spacing * orbit }])));
  }

  /** @param {Place} place Its stage may be a fraction. */
  point({ stage, radius }) {
    const angle = (2 * Math.PI * stage) / this.stages;
    return { x: Math.round(10 * radius * Math.sin(angle)) / 10, y: Math.round(-10 * radius * Math.cos(angle)) / 10 };
  }

  /**
   * The point a share of the way along a link, which eases from one orbit to another.
   * @param {Place} from
   * @param {Place} to
   * @param {number} share
   */
  along(from, to, share) {
    const eased = share * share * (3 - 2 * share);
    return this.point({ stage: from.stage + share, radius: from.radius + (to.radius - from.radius) * eased });
  }

  /**
   * @param {Place} from
   * @param {Place} to
   */
  path(from, to) {
    const steps = 40;
    const points = Array.from({ length: steps + 1 }, (_, i) => this.along(from, to, i / steps));
    return `M${points.map(({ x, y }) => `${x} ${y}`).join("L")}`;
  }

  /**
   * Two links that cross do so halfway, so their dials stand to either side of that.
   * @param {Place} from
   * @param {Place} to
   */
  dial(from, to) {
    return this.along(from, to, 0.5 + 0.17 * Math.sign(to.radius - from.radius));
  }

  /** @param {number} stage */
  caption(stage) {
    const { x, y } = this.point({ stage, radius: 1000 });
    const clear = this.outer + this.nodeRadius + (this.roomy ? 28 : 20);
    const width = this.roomy ? 44 * Math.abs(x / 1000) : 0;
    return { x: (x / 1000) * clear + Math.sign(x) * width, y: (y / 1000) * (clear + 3) };
  }

  viewBox() {
    const captions = Array.from({ length: this.stages }, (_, stage) => this.caption(stage));
    const edge = this.outer + 14;
    const half = Math.max(edge, ...captions.map(({ x }) => Math.abs(x) + (this.roomy ? 62 : 12)));
    const top = Math.min(...captions.map(({ y }) => y)) - 22;
    const bottom = Math.max(edge, ...captions.map(({ y }) => y + 24));
    return [-half, top, 2 * half, bottom - top].map(Math.round).join(" ");
  }
}
