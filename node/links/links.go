// Package links runs a peer's mesh over libp2p, and carries activations through its ports.
// One channel joins two neighbours, for rotations and frames alike.
package links

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/issue"
	"github.com/gimbal/gimbal/transform/mesh"
	"github.com/gimbal/gimbal/transform/portstore"
)

// Tasks waiting for the loop. A full queue holds back the readers that fill it.
const maxTasks = 256

// Config describes a peer's links. Every field but Rotate and Wire is required.
type Config struct {
	Dir       folder.Dir
	Self      folder.Membership
	Host      *p2p.Host
	Members   *roster.Roster
	Approvals *approvals.Service
	Pool      *engine.Pool
	Rotate    time.Duration
	Wire      string
	Log       *slog.Logger
	// Sure is called when the View stops being Unsure, and must not block.
	Sure func()
}

// A View is the links at one moment.
type View struct {
	Links    []mesh.LinkInfo
	Warnings []string
	// Stale says that this folder is a backup or a clone, and must not serve.
	Stale bool
	// Displaced says why this peer must stop for another copy of its folder, and Cleared that no other is in use.
	Displaced error
	Cleared   bool
	// Unsure says that it may yet turn out to be a copy.
	Unsure bool
	// Pins names the neighbours' runs.
	Pins []mesh.Pin

	live map[transform.LinkID]*wire.Channel
}

// Links is safe for concurrent use.
type Links struct {
	Config
	// Changed is nudged when what Report returns, or a View's Stale, Cleared or Pins, may have changed. It is for one listener.
	Changed backoff.Nudge
	// Contested is nudged when this peer has won or lost against another copy of its folder. It too is for one listener.
	Contested backoff.Nudge

	width   int
	path    *dataPath
	line    wire.Line
	damaged []string
	ctx     context.Context
	stop    context.CancelFunc
	tasks   chan func()
	running sync.WaitGroup

	// Only the loop uses these.
	mesh              *mesh.Mesh
	channels          map[mesh.Conn]*wire.Channel
	lastConn          mesh.Conn
	dialers           map[peer.ID]*dialer
	invites           savedInvites
	advised, sponsors []peer.ID

	mu   sync.Mutex
	view View
}

// Start loads the folder's links and begins to rotate them. A ring of one stage has none, and never will.
func Start(c Config) (*Links, error) {
	if len(c.Self.Manifest.Stages) == 1 {
		return &Links{Config: c}, nil
	}
	unfounded, err := openSides(c)
	if err != nil {
		return nil, err
	}
	store, contents, err := portstore.Open(c.Dir.Path(folder.Links))
	if err != nil {
		return nil, err
	}
	m := c.Self.Manifest
	l := &Links{
		Config: c, Changed: backoff.NewNudge(), Contested: backoff.NewNudge(),
		width: m.Config.Width, line: lineFor(m.Config.Width), tasks: make(chan func(), maxTasks),
		channels: map[mesh.Conn]*wire.Channel{}, dialers: map[peer.ID]*dialer{}, invites: savedInvites{dir: c.Dir, log: c.Log},
	}
	format, err := formatFor(c.Wire, m.Quant)
	if err != nil {
		return nil, err
	}
	l.path = newDataPath(l.width, format, c.Pool)
	if err := c.Dir.ReadIfPresent(folder.Neighbours, &l.invites.byNeighbour); errors.Is(err, folder.ErrDamaged) {
		c.Log.Warn("the neighbours' invites are learnt again as they connect, and a revoked one is refused then", "cause", err)
		l.invites.failed = time.Now()
	} else if err != nil {
		return nil, err
	}
	for _, damage := range contents.Damaged {
		l.Log.Warn("a link is lost", "error", damage)
		l.damaged = append(l.damaged, damage.Error())
	}
	key, err := c.Self.Key.Raw()
	if err != nil {
		return nil, err
	}
	secret, err := hkdf.Key(sha256.New, key, nil, "gimbal/link/1/copies", sha256.Size)
	if err != nil {
		return nil, err
	}
	l.ctx, l.stop = context.WithCancel(context.Background())
	l.mesh, err = mesh.New(mesh.Config{
		Self: c.Self.ID, Run: c.Members.RunKey().String(), Secret: secret, Stage: c.Self.Stage, Stages: len(m.Stages), Width: l.width,
		Rotate: c.Rotate, LinkExpiry: m.LinkExpiry, Volunteer: !c.Self.IsOwn(), Untrained: m.Untrained, Silent: l.isSilent,
		Records: contents.Records, Store: store, Host: meshHost{l}, Now: time.Now, Rand: rand.Reader,
	})
	if err != nil {
		l.stop()
		return nil, err
	}
	l.publish()
	l.running.Go(l.loop)
	l.line.Serve(c.Host, c.Members.Guard("holders of the same stage or the next", l.isNear), l.carry)
	if m.Untrained { // A link from the publisher would show it this stage's basis.
		l.startFounding(unfounded)
	} else {
		issue.Serve(l.Host, m.Publisher, l.width, l.adoptRecord)
	}
	return l, nil
}

// Close stops rotating, and erases the ports in memory.
func (l *Links) Close() {
	if l.mesh == nil {
		return
	}
	l.stop()
	l.running.Wait()
	for _, channel := range l.channels {
		channel.Close(nil)
	}
	l.mesh.Close()
	l.path.erase()
}

// do runs a task on the loop, and reports false if the links have closed.
func (l *Links) do(task func()) bool {
	if l.mesh == nil {
		return false
	}
	select {
	case l.tasks <- task:
		return true
	case <-l.ctx.Done():
		return false
	}
}

// wait is do for a caller that needs the task to have run.
func (l *Links) wait(task func()) bool {
	done := make(chan struct{})
	l.do(func() { task(); close(done) })
	select {
	case <-done:
		return true
	case <-l.ctx.Done():
		return false
	}
}

func (l *Links) loop() {
	const longestSleep = time.Second // Revocations and dialers are looked at this often.
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case task := <-l.tasks:
			task()
			for range len(l.tasks) {
				(<-l.tasks)()
			}
		case <-timer.C:
			l.mesh.Tick()
		case <-l.ctx.Done():
			return
		}
		l.dropRevoked()
		l.tendSponsors()
		l.tendDialers()
		l.publish()
		timer.Reset(min(time.Until(l.mesh.NextTick()), longestSleep))
	}
}

func (l *Links) publish() {
	view := View{Links: l.mesh.Links(), Warnings: slices.Concat(l.mesh.Warnings(), l.damaged), Stale: l.mesh.Stale()}
	view.Displaced, view.Cleared, view.Unsure, view.Pins = l.mesh.Displaced(), l.mesh.Cleared(), l.mesh.Unsure(), l.mesh.Pins()
	view.live = map[transform.LinkID]*wire.Channel{}
	for _, info := range view.Links {
		if channel := l.channels[info.Conn]; info.State == mesh.Live && channel != nil {
			view.live[info.ID] = channel
		}
	}
	l.mu.Lock()
	before := l.view
	l.view = view
	l.mu.Unlock()
	if before.Unsure && !view.Unsure {
		l.Sure()
	}
	if view.Displaced != nil {
		l.Contested.Send()
	}
	if view.Stale != before.Stale || view.Cleared != before.Cleared || !slices.EqualFunc(view.Links, before.Links, func(a, b mesh.LinkInfo) bool {
		return a.ID == b.ID && a.State == b.State && a.Verified == b.Verified && a.Conn == b.Conn
	}) {
		l.Changed.Send()
	}
}

// View returns the links as they are now. The caller must not change it.
func (l *Links) View() View {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.view
}

// Report lists the links that can carry frames now.
func (l *Links) Report() []routing.Link {
	view := l.View()
	var report []routing.Link
	for _, info := range view.Links {
		if channel := view.live[info.ID]; channel != nil && channel.Err() == nil {
			report = append(report, routing.Link{ID: info.ID, Side: info.Side, Neighbour: info.Neighbour, Verified: info.Verified, RTT: channel.RTT()})
		}
	}
	return report
}

// Judge records how an entry's canary fared on some links.
func (l *Links) Judge(ids []transform.LinkID, passed bool) {
	l.do(func() {
		for _, id := range ids {
			if passed {
				l.mesh.MarkVerified(id)
			} else {
				l.mesh.MarkFaulty(id)
			}
		}
	})
}

// Advise says whom to ask for more links, and whether an entry can route through this peer.
func (l *Links) Advise(sponsors []peer.ID, onCycle bool) {
	l.do(func() {
		l.advised = sponsors
		l.tendSponsors()
		l.mesh.SetOnCycle(onCycle)
	})
}

// tendSponsors leaves out those that the stage has not approved, or not yet. One could hand over a port that it knows,
// with a neighbour of its own, and so see this stage alone and in its true basis.
func (l *Links) tendSponsors() {
	approved := slices.DeleteFunc(slices.Clone(l.advised), func(id peer.ID) bool { return !l.Approvals.Admits(l.Self.Stage, id) })
	if !slices.Equal(approved, l.sponsors) {
		l.sponsors = approved
		l.mesh.SetSponsors(approved)
	}
}

// Hurry rotates each outgoing link now, or as soon as its neighbour allows.
func (l *Links) Hurry() { l.do(l.mesh.Hurry) }

var errStopping = errors.New("the peer is stopping")

// adoptRecord returns once the end of a new link is saved.
func (l *Links) adoptRecord(record mesh.Record) error {
	adopted := make(chan error, 1)
	if !l.wait(func() { adopted <- l.mesh.Adopt(record) }) {
		return errStopping
	}
	return <-adopted
}
