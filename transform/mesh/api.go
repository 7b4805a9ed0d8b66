// Package mesh keeps all of one peer's links: it rotates them, forks them for joiners, replaces
// lost ones and expires silent ones. docs/internals/links.md describes the protocol.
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
	// Run names this process among those that have Self's key, in at most 64 bytes. It is new at each start.
	Run string
	// Secret is a key that every copy of the folder has, and nobody else.
	Secret []byte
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
	// Volunteer says that the peer's operator is not the publisher, and so can neither invite nor recover.
	Volunteer bool
	// Untrained says that the model was born so, and that nobody can issue a link.
	Untrained bool
	// Silent, unless nil, reports whether a stream that is still open has stopped answering. It changes only the warnings.
	Silent func(Conn) bool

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
	// is a stale copy, has been unpinned, is revoked or has too many streams. The mesh has already forgotten the Conn.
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
	// Credential returns a connected peer's current grant, in at most 8 KiB.
	Credential(peer.ID) []byte
	// CheckCredential verifies a grant relayed by a sponsor, and returns whom it lets hold which
	// stage. It must refuse one that has lapsed, is revoked, is a client's or is for another model.
	CheckCredential([]byte) (peer.ID, int, error)

	// Event reports something for the log. Links changes only together with an event.
	Event(Event)
}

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
