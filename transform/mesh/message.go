package mesh

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// maxCredential bounds a relayed grant.
const maxCredential = 8 << 10

// MaxJSON bounds a message without its body. The driver enforces it, and MaxBody, as it reads.
const MaxJSON = 32 << 10

// MaxBody bounds the body of a message. Only a peer of the same stage ever sends a whole port.
func MaxBody(width int, sameStage bool) int {
	if sameStage {
		return 4*width*width + len(transform.Secret{})
	}
	return 8 * width
}

// A Message passes between two meshes: its fields as JSON, and Body beside them. The driver need
// not look inside, and must not log it. Receive treats all of it as hostile.
type Message struct {
	Kind Kind `json:"kind"`
	// Step is a message of the rotation protocol, whose vectors are in Body.
	Step *transform.Message `json:"step,omitempty"`
	// Pace goes with a Step.
	Pace Pace `json:"pace,omitzero"`
	// Run is the sender's with an Answer, and the other run's in a challenge.
	Run   string `json:"run,omitempty"`
	Claim *Claim `json:"claim,omitempty"`

	Link       transform.LinkID  `json:"link,omitzero"`
	Epoch      transform.EpochID `json:"epoch,omitzero"`
	Side       transform.Side    `json:"side,omitempty"`
	Nonce      []byte            `json:"nonce,omitempty"`
	Credential []byte            `json:"credential,omitempty"`
	Neighbour  peer.ID           `json:"neighbour,omitempty"`
	Exclude    []peer.ID         `json:"exclude,omitempty"`
	Reason     Reason            `json:"reason,omitempty"`

	Body []byte `json:"-"`
}

// Pace tells a neighbour how often the sender wants to rotate, and how loaded it is.
type Pace struct {
	// Wish is the period that the sender prefers, and Floor the shortest that it allows.
	Wish  time.Duration `json:"wish_ns"`
	Floor time.Duration `json:"floor_ns"`
	// Links counts the sender's links on this side, so that sponsors can spread forks.
	Links int `json:"links"`
}

// A Kind says what a Message is for.
type Kind string

// The kinds of message, with the fields that each uses.
const (
	KindStep     Kind = "step"      // between a link's ends: Step, Pace, perhaps Run
	KindRefuse   Kind = "refuse"    // between a link's or a fork's ends: Link, Reason
	KindRequest  Kind = "request"   // joiner to sponsor: Side, Exclude
	KindDeny     Kind = "deny"      // sponsor to joiner: Side, Reason, perhaps Neighbour
	KindFork     Kind = "fork"      // sponsor to neighbour: Link (the parent), Nonce, Credential
	KindAgree    Kind = "agree"     // downstream neighbour to sponsor: Link (the fork)
	KindHandOver Kind = "hand_over" // sponsor to joiner: Link (the parent), Nonce, Side, Neighbour, Epoch, Body

	KindWelcome   Kind = "welcome"   // to a run that has been pinned
	KindReady     Kind = "ready"     // downstream to upstream, once it may rotate a link whose offer it refused: Link
	KindChallenge Kind = "challenge" // neighbour to each of two runs of a folder: Run
	KindClaim     Kind = "claim"     // each run's reply: Claim
	KindRival     Kind = "rival"     // neighbour to the other run: Claim
)

// A Reason is the cause of a refusal. It is a code, so that no stranger's text reaches a log.
type Reason string

// The reasons for a refusal.
const (
	ReasonUnknown    Reason = "unknown_link"
	ReasonBusy       Reason = "busy"
	ReasonFull       Reason = "full"
	ReasonLinked     Reason = "already_linked"
	ReasonNoLink     Reason = "no_link"
	ReasonWrongStage Reason = "wrong_stage"
	ReasonLease      Reason = "lease"
	ReasonStale      Reason = "stale"
	ReasonUnproven   Reason = "unproven"
	ReasonFailed     Reason = "failed"
)
