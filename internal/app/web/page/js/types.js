// What the routes under /ui/v1/ send. The Go files two folders up define it.

/**
 * @typedef {object} State
 * @property {"demo" | "peer" | "client"} mode
 * @property {Model} model
 * @property {number} [temperature] The model's own.
 * @property {Ring} [ring]
 * @property {Status} [self]
 */

/** @typedef {{name: string, quant: string, stages: {layers: [number, number]}[]}} Model */

/**
 * @typedef {object} Ring
 * @property {Peer[]} peers
 * @property {number[]} holders
 * @property {Link[]} links
 * @property {string[][]} routes
 * @property {{stage: number, unlinked: boolean, advice?: string}} [gap]
 */

/**
 * @typedef {object} Peer
 * @property {string} id
 * @property {string} name
 * @property {number} stage
 * @property {"serving" | "waiting" | "stopped"} state
 * @property {string} [why]
 * @property {boolean} local
 * @property {number} speed
 * @property {number} sessions
 */

/**
 * @typedef {object} Link
 * @property {string} id
 * @property {string} from
 * @property {string} to
 * @property {boolean} usable
 * @property {number} rtt_seconds
 * @property {{epoch: string, count: number, next_seconds: number}} [rotation]
 */

/**
 * @typedef {object} Status What `peernode status --json` prints.
 * @property {string} peer
 * @property {string} operator
 * @property {number} stage
 * @property {[number, number]} layers
 * @property {boolean} serving
 * @property {string} [why]
 * @property {string[]} warnings
 * @property {string[]} addrs
 * @property {string} [reach]
 * @property {OwnLink[]} links
 * @property {{audits: number, disagreements: number, isolated_holders: number}} [audits]
 * @property {number} sessions
 * @property {number} speed
 * @property {string} [lease_ends]
 * @property {number} cache_tokens
 * @property {number} cache_tokens_used
 * @property {number} tokens
 */

/** @typedef {{id: string, side: string, peer: string, state: string, verified: boolean, rotations: number, epoch: string, rtt_seconds: number}} OwnLink */

/**
 * @typedef {object} Accounts
 * @property {{peer: string, name: string, tokens: string, credits: string, self_reported: boolean, flags?: string[]}[]} contributions
 * @property {number} omitted
 * @property {{earned: string, spent: string}} [balance]
 */

/** @typedef {{model: string, step?: string, epochs?: [string, string][], text?: string, done?: boolean}} TheftEvent */

export {};
