// What the routes under /ui/v1/ send. The Go files two folders up define it.

/**
 * @typedef {object} State
 * @property {"demo" | "peer" | "client"} mode
 * @property {Model} model
 * @property {number} [temperature] The model's own.
 * @property {Ring} [ring]
 * @property {Status} [self]
 * @property {Training} [training]
 */

/**
 * @typedef {object} Training
 * @property {number} tokens
 * @property {number} total
 * @property {[number, number][]} losses Each is the tokens so far, and a loss.
 * @property {[number, number][]} held_out
 * @property {{tokens: number, revision: number, text: string}[]} samples
 * @property {boolean} done
 * @property {string} [waiting]
 * @property {string} [error]
 */

/**
 * @typedef {object} Model
 * @property {string} name
 * @property {string} quant
 * @property {{layers: [number, number]}[]} stages The ring's. The first covers the blind layers too.
 * @property {{layers: [number, number]}[]} blind Each has three seats, whose stage numbers follow the ring's.
 * @property {boolean} private No holder but the entry can read a prompt.
 */

/**
 * @typedef {object} BlindState
 * @property {string} [epoch]
 * @property {number} refreshes
 * @property {boolean} refreshing
 * @property {number} next_seconds
 * @property {string} [waits] What a refresh that is owed waits for.
 */

/**
 * @typedef {object} Ring
 * @property {Peer[]} peers
 * @property {number[]} holders
 * @property {Link[]} links
 * @property {string[][]} routes
 * @property {BlindState[]} blind
 * @property {string[]} seated The holders of seats that sessions are using.
 * @property {{stage: number, unlinked: boolean, advice?: string}} [gap]
 */

/**
 * @typedef {object} Peer
 * @property {string} id
 * @property {string} name
 * @property {number} stage
 * @property {string} [seat]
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
 * @property {string} [seat]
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
 * @property {{earned: string, spent: string, credit_left?: string, tokens_left?: string}} [balance]
 */

/**
 * @typedef {object} TheftEvent
 * @property {string} model
 * @property {string} [step]
 * @property {boolean} [again] It starts over, on another route.
 * @property {boolean} [fits]
 * @property {[string, string][]} [epochs]
 * @property {{seat: string, epoch: string}[]} [shares]
 * @property {{counts: number[], largest: number}} [spread]
 * @property {string} [text]
 * @property {boolean} [done]
 */

/**
 * @typedef {object} Members What `peernode members --json` prints, and the entry's traffic.
 * @property {{name: string, holders: number, ready: number, help?: string, weakest?: boolean}[]} stages
 * @property {Member[]} members
 * @property {Invite[]} invites
 * @property {number} omitted
 * @property {Minute[]} [traffic]
 * @property {string} now
 */

/** @typedef {{operator: string, role: string, stage?: number, stage_name?: string, spent: number, credit_left?: number, tokens_left?: number}} Place */
/** @typedef {Place & {peer: string, online: boolean, last_seen?: string, revoked?: boolean, unused?: string, tokens: number, earned: number}} Member */
/** @typedef {Place & {id: string, state: "unused" | "open" | "expired", expires?: string, users: number, allowance?: number}} Invite */
/** @typedef {{start: string, tokens: number}} Minute */

export {};
