// Package mesh keeps all of one peer's links: it rotates them, forks them for joiners, replaces
// lost ones and expires silent ones. docs/links.md describes the protocol.
//
// A Mesh is a deterministic state machine with no goroutines, clock or I/O of its own. A driver
// calls its methods from one goroutine, the loop, and after each call resets a timer to NextTick.
// The mesh calls the Host and the Store on the loop, and they must not call back into it.
package mesh

import (
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// Defaults for the zero values in Config.
const (
	DefaultRotate     = 30 * time.Second
	DefaultLinkExpiry = 24 * time.Hour
	DefaultPatience   = 30 * time.Second
)

// Config describes one peer.
type Config struct {
	Self peer.ID
	// Stage is the one that this peer holds, out of Stages (at least 2). Stage 0 is the entry.
	Stage, Stages int
	// Width is the width of the model's residual stream.
	Width int
	// Rotate is the time between a link's rotations. Zero means DefaultRotate, stretched to keep
	// all of this peer's links within a budget of CPU time and disk writes.
	Rotate time.Duration
	// LinkExpiry is how long another verified link must keep rotating before a silent one is erased.
	LinkExpiry time.Duration
	// Patience is how long a link may be frozen, or the peer on no cycle, before it asks for another.
	Patience time.Duration

	// Records is what the Store held at start-up. The mesh takes over their ports.
	Records []Record
	Store   Store
	Host    Host
	// Now is the clock: time.Now outside simulations.
	Now func() time.Time
	// Rand makes keys: crypto/rand.Reader outside simulations.
	Rand io.Reader
}

// A Record is the stored form of one link. A founding link needs only End and Neighbour.
type Record struct {
	End       transform.End
	Neighbour peer.ID
	// Verified is set once an entry's canary has passed through the link.
	Verified bool
	// Rotated is the time of the last rotation, and Steady the start of the unbroken run that it ended.
	Rotated, Steady time.Time
	// Shown is set on an erased link once the neighbour need not prove that it holds the last epoch.
	Shown bool
}

// A Store keeps records through crashes. Package portstore has the one on disk.
type Store interface {
	// Save replaces the link's record atomically, and drops the ports that it no longer names. After
	// nil the record survives a power cut; after an error the store holds the old record or the new.
	// Save must not keep the record's ports, which the mesh will erase.
	Save(Record) error
	// Remove deletes the link's record and ports. A link that is not there is no error.
	Remove(transform.LinkID) error
}

// A Conn names one authenticated, ordered, two-way stream to a peer. The driver picks the numbers,
// from 1 up, and never reuses one. A peer may have several at once: both ends may dial together,
// and a clone has the same peer ID as its original. The driver need not choose between them.
type Conn uint64

// Host is the mesh's view of the node around it. No method may block for long.
type Host interface {
	// Send queues a message. Messages arrive in order, or are lost with the connection: a driver
	// that cannot queue one closes the stream. It should clear Body once that is written.
	Send(Conn, Message)
	// Drop asks the driver to close the stream and the transport connection under it: the other end
	// is a stale copy, is revoked or has too many streams. The mesh has already forgotten the Conn.
	Drop(conn Conn, reason string)
	// Compute runs work, which costs O(Width^3), off the loop, and afterwards done on the loop.
	// The mesh has one such job out at a time.
	Compute(work, done func())

	// Serve makes an epoch's port available to activations. The driver copies port.Matrix() before
	// it returns. On side Out, new frames use the epoch served last. On side In, a frame may name
	// any epoch not yet retired, and an epoch is always served before the neighbour can use it.
	// New calls Serve for the links in Config.Records.
	Serve(link transform.LinkID, side transform.Side, neighbour peer.ID, epoch transform.EpochID, port *transform.Port)
	// Retire says that a served epoch is over. The driver erases its copy once queued frames have
	// drained. On side Out, the successor (if the link goes on) has been served first.
	Retire(link transform.LinkID, epoch transform.EpochID)

	// Leased reports whether a connected peer, or this one, has a current lease and is not revoked.
	// Forks need leases. Rotation does not, so a lapsed lease loses no link.
	Leased(peer.ID) bool
	// Credential returns a connected peer's current grant, in at most MaxCredential bytes.
	Credential(peer.ID) []byte
	// CheckCredential verifies a grant relayed by a sponsor, and returns whom it lets hold which
	// stage. It must refuse one that has lapsed, is revoked, is a client's or is for another model.
	CheckCredential([]byte) (peer.ID, int, error)

	// Event reports something for the log. Links changes only together with an event.
	Event(Event)
}

// Limits on a Message, for the driver to enforce as it reads.
const (
	// MaxCredential bounds a relayed grant.
	MaxCredential = 8 << 10
	// MaxJSON bounds a message without its body.
	MaxJSON = 32 << 10
)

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
	KindStep     Kind = "step"      // between a link's ends: Step, Pace
	KindRefuse   Kind = "refuse"    // between a link's or a fork's ends: Link, Reason
	KindRequest  Kind = "request"   // joiner to sponsor: Side, Exclude
	KindDeny     Kind = "deny"      // sponsor to joiner: Side, Reason, perhaps Neighbour
	KindFork     Kind = "fork"      // sponsor to neighbour: Link (the parent), Nonce, Credential
	KindAgree    Kind = "agree"     // downstream neighbour to sponsor: Link (the fork)
	KindHandOver Kind = "hand_over" // sponsor to joiner: Link (the parent), Nonce, Side, Neighbour, Epoch, Body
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

// A State says what a link is good for.
type State string

// The states of a link.
const (
	// Joining: founded or forked, and not yet rotated by its two ends.
	Joining State = "joining"
	// Live: the neighbour is connected and has proved the current epoch. Report only these to entries.
	Live State = "live"
	// Frozen: the neighbour is silent. The port is kept.
	Frozen State = "frozen"
	// Dead: the neighbour answers, but has no epoch in common with this peer; or the link is faulty.
	Dead State = "dead"
	// Stale: the neighbour has a later epoch, so this folder is a backup or a clone.
	Stale State = "stale"
)

// LinkInfo describes a link, and holds no secret. Its JSON suits `peernode status`.
type LinkInfo struct {
	ID        transform.LinkID  `json:"id"`
	Side      transform.Side    `json:"side"`
	Neighbour peer.ID           `json:"neighbour"`
	State     State             `json:"state"`
	Verified  bool              `json:"verified"`
	Rotations uint64            `json:"rotations"`
	Epoch     transform.EpochID `json:"epoch"`
	Rotated   time.Time         `json:"rotated,omitzero"`
	// Period is the time between rotations that the two ends have settled on.
	Period time.Duration `json:"period_ns"`
	// CopySeen is set once something with the neighbour's key has shown an older epoch.
	CopySeen bool `json:"copy_seen,omitzero"`
	// Conn is the stream on which a live link's neighbour last proved its epoch.
	Conn Conn `json:"-"`
}

// An Event is something that happened to a link or a request for one. It holds no secret.
type Event struct {
	Kind EventKind
	Link transform.LinkID // zero if the event concerns no one link
	Side transform.Side
	Peer peer.ID
	// Detail is a sentence for people, safe to print.
	Detail string
}

// An EventKind classifies events. Those marked as warnings deserve an operator's attention.
type EventKind string

// The kinds of event.
const (
	EventState     EventKind = "state"      // a link appeared, changed State or was verified
	EventRotated   EventKind = "rotated"    // a link began a new epoch
	EventErased    EventKind = "erased"     // a link is gone
	EventSponsored EventKind = "sponsored"  // this peer handed a fork to Peer
	EventRefused   EventKind = "refused"    // a fork or a rotation was refused or timed out, here or there
	EventCopy      EventKind = "stale_copy" // warning: a backup or clone of Peer was refused
	EventStore     EventKind = "store"      // warning: the Store failed, and the step will be tried again
)

// New returns a mesh that holds c.Records and has served their ports.
func New(c Config) (*Mesh, error) { return newMesh(c) }

// Connected adds a stream to a holder, whose identity and stage the driver has taken from its
// grant. The grant's lease may have lapsed, but a revoked peer must not be connected.
func (m *Mesh) Connected(conn Conn, id peer.ID, stage int) { m.connect(conn, id, stage); m.advance() }

// Disconnected removes a stream. An unknown Conn is ignored, here and in Receive.
func (m *Mesh) Disconnected(conn Conn) { m.disconnect(conn); m.advance() }

// Receive handles a message, and may clear its Body.
func (m *Mesh) Receive(conn Conn, msg Message) { m.receive(conn, msg); m.advance() }

// Tick does whatever has fallen due. An early call is harmless.
func (m *Mesh) Tick() { m.advance() }

// Hurry makes each outgoing link's next rotation due now. Its neighbour still limits how often that may happen.
func (m *Mesh) Hurry() { m.hurry(); m.advance() }

// NextTick returns when Tick is next needed. Any other call, and Compute's done, may change it.
func (m *Mesh) NextTick() time.Time { return m.next }

// Revoke erases every link with a peer and drops its streams. The mesh keeps no list of revoked
// peers, so call it for each of them after New as well.
func (m *Mesh) Revoke(id peer.ID) { m.revoke(id); m.advance() }

// MarkVerified records that an entry's canary prompt has passed through a link.
func (m *Mesh) MarkVerified(link transform.LinkID) { m.markVerified(link); m.advance() }

// MarkFaulty records that an entry's canary came back wrong through a link that has never been
// verified, as when a hostile sponsor hands over a made-up port. The link counts as dead, so that
// it is replaced and then expires. Nothing is erased now, and if no verified link takes its place
// it is tried again in a few minutes: so it is safe to mark every unverified link on the route.
func (m *Mesh) MarkFaulty(link transform.LinkID) { m.markFaulty(link); m.advance() }

// SetSponsors replaces the list of live holders of this peer's stage, whom it may ask for forks.
// A sample of a few dozen is enough. This peer itself is ignored.
func (m *Mesh) SetSponsors(ids []peer.ID) { m.setSponsors(ids); m.advance() }

// SetOnCycle says whether an entry can route through this peer. It starts as true. While it is
// false, the peer aims for one more link a side after each Patience, up to six.
func (m *Mesh) SetOnCycle(on bool) { m.setOnCycle(on); m.advance() }

// Adopt stores and takes over one end of a link that the publisher has issued for recovery. The
// driver must have checked that it comes from the publisher. A link already held is left alone.
func (m *Mesh) Adopt(r Record) error { defer m.advance(); return m.adopt(r) }

// Wanted returns, sorted, the peers to which the driver should keep a stream, redialling with
// back-off. It may close a stream that it opened itself once the peer is no longer listed.
func (m *Mesh) Wanted() []peer.ID { return m.wanted() }

// Links describes the links that have ports, in a stable order.
func (m *Mesh) Links() []LinkInfo { return m.describe() }

// Warnings returns sentences for `peernode status`: a stale folder, a side with one live link or
// none, a refused request for a link, a failing disk, a neighbour's clone.
func (m *Mesh) Warnings() []string { return m.warnings() }

// Stale reports whether this folder is a backup or a clone: a neighbour has a later epoch, and no
// link is live. A stale peer asks for no forks, and should neither serve nor advertise.
func (m *Mesh) Stale() bool { return m.stale() }

// Close erases the ports in memory and leaves the Store alone. Call nothing afterwards.
func (m *Mesh) Close() { m.close() }
