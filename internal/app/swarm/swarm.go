// Package swarm runs a whole network of real peers in one process, for the demo, simulations and tests.
package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
)

// Options describes a swarm. Only Publish.Model and Publish.Out are required.
type Options struct {
	// Publish is done only if its Out holds no publication yet. Every peer's folder goes there too.
	Publish publish.Options
	// Replicas is the number of holders of each stage and seat, the founder included. The others join with invites.
	Replicas int
	// Peer is the pattern for every peer's configuration. Its Listen defaults to loopback.
	Peer node.Config
	// Prepare, unless nil, may change a peer's configuration. It is also called for each client, and for the publisher under
	// the name "publisher". They get no Dir, and use only the Transports and Roots of the configuration's Hooks.
	Prepare func(name string, config *node.Config)
}

// AmpleCredit is more than any demo or benchmark can spend.
const AmpleCredit uint64 = math.MaxInt64 >> 10

// A Peer is one of a swarm's running peers.
type Peer struct {
	*node.Node
	// Name is that of its folder: stage-1 or seat-a1 for a founder, stage-1-2 or seat-a1-2 for the next replica.
	Name  string
	Stage int
	ID    string
}

// A Swarm is safe for concurrent use.
type Swarm struct {
	Manifest *manifest.Manifest
	options  Options

	voting sync.Mutex

	mu    sync.Mutex
	peers map[string]*Peer
}

// Start publishes the model if need be, starts its peers, and waits until all of them serve.
func Start(ctx context.Context, o Options) (_ *Swarm, err error) {
	s := &Swarm{options: o, peers: map[string]*Peer{}}
	if dir := folder.Dir(publish.Dir(o.Publish.Out)); dir.Has(folder.Book) {
		s.Manifest, err = dir.Manifest()
	} else {
		s.Manifest, err = publish.Publish(ctx, o.Publish)
	}
	if err != nil {
		return nil, err
	}
	if err := s.startAll(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Name returns the name of a replica of one of the ring's stages, counted from 1.
func Name(stage, replica int) string { return replicaName(publish.StageDir("", stage), replica) }

// Name is NameIn for the swarm's model.
func (s *Swarm) Name(stage, replica int) string {
	return NameIn(s.Manifest.Description, stage, replica)
}

// NameIn is the function Name for seats too.
func NameIn(d manifest.Description, stage, replica int) string {
	return replicaName(publish.FounderDir("", d, stage), replica)
}

func replicaName(founder string, replica int) string {
	if replica == 1 {
		return founder
	}
	return fmt.Sprintf("%s-%d", founder, replica)
}

func (s *Swarm) startAll(ctx context.Context) error {
	if _, err := s.Run(ctx, Name(0, 1), ""); err != nil {
		return err
	}
	var starts errgroup.Group
	starts.SetLimit(8)
	for replica := 1; replica <= max(s.options.Replicas, 1); replica++ {
		for stage := range s.Manifest.StagesAndSeats() {
			starts.Go(func() (err error) {
				switch name := s.Name(stage, replica); {
				case stage == 0 && replica == 1:
				case folder.Dir(s.Dir(name)).Has(folder.Grant):
					_, err = s.Run(ctx, name, "")
				default:
					_, err = s.Join(ctx, name, stage)
				}
				return err
			})
		}
		if replica == 1 && s.Manifest.Untrained { // The first to come founds its stage.
			if err := starts.Wait(); err != nil {
				return err
			}
		}
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	if len(s.Manifest.Blind) > 0 { // Joiners wait for a refresh, which rewrites every share.
		return s.waitServing(ctx, s.options.Publish.Progress)
	}
	return s.WaitServing(ctx)
}

// Dir returns the folder of a peer or a client.
func (s *Swarm) Dir(name string) string { return filepath.Join(s.options.Publish.Out, name) }

func (s *Swarm) prepare(name string, config node.Config) node.Config {
	if s.options.Prepare != nil {
		s.options.Prepare(name, &config)
	}
	return config
}

// hooksOf returns the hooks of a client or of the publisher.
func (s *Swarm) hooksOf(name string) node.Hooks {
	return s.prepare(name, node.Config{Hooks: s.options.Peer.Hooks}).Hooks
}

// Addrs returns the addresses of one running peer, an entry if there is one. It is all that a new peer is told.
func (s *Swarm) Addrs() []string {
	if peers := s.Peers(); len(peers) > 0 {
		return peers[0].Status().Addrs
	}
	return nil
}

// Run starts the peer in a folder, with an invite if it has not joined.
func (s *Swarm) Run(ctx context.Context, name, invite string) (*Peer, error) {
	config := s.options.Peer
	config.Dir, config.Invite, config.Peers = s.Dir(name), invite, s.Addrs()
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler)).With("node", name)
	if len(config.Listen) == 0 {
		config.Listen = []string{"/ip4/127.0.0.1/tcp/0"}
	}
	config = s.prepare(name, config)
	config.Hooks.Absence = cmp.Or(config.Hooks.Absence, absence)
	running, err := node.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	status := running.Status()
	peer := &Peer{Node: running, Name: name, Stage: status.Stage, ID: status.Peer}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peers[name] = peer
	return peer, nil
}

// WithPublisher opens the publisher's folder for one task.
func (s *Swarm) WithPublisher(ctx context.Context, task func(*publish.Publisher) error) error {
	hooks := s.hooksOf("publisher")
	p, err := publish.Open(ctx, publish.Config{Dir: publish.Dir(s.options.Publish.Out), Peers: s.Addrs(), Transports: hooks.Transports, Roots: hooks.Roots})
	if err != nil {
		return err
	}
	return errors.Join(task(p), p.Close())
}

// Invite returns the line of a new invite.
func (s *Swarm) Invite(ctx context.Context, offer publish.Offer) (line string, err error) {
	err = s.WithPublisher(ctx, func(p *publish.Publisher) error {
		invitation, err := p.Invite(ctx, offer)
		line = invitation.Line
		return err
	})
	return line, err
}

// HolderOffer invites a holder whose operator has the holder's name. Entries are the publisher's own.
func HolderOffer(name string, stage int) publish.Offer {
	if stage == 0 {
		name = publish.OwnOperator
	}
	return publish.Offer{Role: custody.Holder, Stage: &stage, Operator: name}
}

// Join invites a new holder and starts it, and has its stage approve it if need be. It does not wait for it to serve.
func (s *Swarm) Join(ctx context.Context, name string, stage int) (*Peer, error) {
	invite, err := s.Invite(ctx, HolderOffer(name, stage))
	if err != nil {
		return nil, err
	}
	p, err := s.Run(ctx, name, invite)
	if err != nil {
		return nil, err
	}
	return p, s.Approve(ctx, p)
}

// Client opens a client, which joins with ample credit and permission to tune the first time. The caller closes it.
func (s *Swarm) Client(ctx context.Context, name string) (_ *client.Client, err error) {
	hooks := s.hooksOf(name)
	config := client.Config{Dir: s.Dir(name), Peers: s.Addrs(), Log: s.options.Peer.Log, Transports: hooks.Transports, Roots: hooks.Roots}
	if !folder.Dir(config.Dir).Has(folder.Grant) {
		if config.Invite, err = s.Invite(ctx, publish.Offer{Role: custody.Client, Operator: name, Tune: true, Credit: new(AmpleCredit)}); err != nil {
			return nil, err
		}
	}
	return client.Open(ctx, config)
}

// Peers returns the running peers, in order of stage and name.
func (s *Swarm) Peers() []*Peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.peers), func(a, b *Peer) int { return cmp.Or(a.Stage-b.Stage, cmp.Compare(a.Name, b.Name)) })
}

// Peer returns the running peer with that name or ID, or nil.
func (s *Swarm) Peer(nameOrID string) *Peer {
	for _, peer := range s.Peers() {
		if peer.Name == nameOrID || peer.ID == nameOrID {
			return peer
		}
	}
	return nil
}

// Stop closes a peer without draining it.
func (s *Swarm) Stop(name string) error {
	s.mu.Lock()
	peer := s.peers[name]
	delete(s.peers, name)
	s.mu.Unlock()
	if peer == nil {
		return fmt.Errorf("no peer named %q is running", name)
	}
	return peer.Close()
}

// WaitServing waits until every running peer serves. It gives up, saying why, when nothing has changed for two minutes.
func (s *Swarm) WaitServing(ctx context.Context) error { return s.waitServing(ctx, nil) }

func (s *Swarm) waitServing(ctx context.Context, progress publish.Progress) error {
	const patience = 2 * time.Minute
	var reason string
	for changed := time.Now(); ; {
		peers := s.Peers()
		var waiting []error
		for _, peer := range peers {
			if err := peer.Err(); err != nil {
				return fmt.Errorf("%s: %w", peer.Name, err)
			}
			if status := peer.Status(); !status.Serving {
				waiting = append(waiting, fmt.Errorf("%s is not serving: %s", peer.Name, status.Why))
			}
		}
		if progress != nil {
			progress("starting peers and checking their shares", int64(len(peers)-len(waiting)), int64(len(peers)))
		}
		err := errors.Join(waiting...)
		if err == nil {
			return nil
		}
		if err.Error() != reason {
			reason, changed = err.Error(), time.Now()
		}
		if time.Since(changed) > patience || !backoff.Sleep(ctx, time.Duration(len(peers))*5*time.Millisecond, nil) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// Close stops every peer.
func (s *Swarm) Close() error {
	var stops errgroup.Group
	for _, peer := range s.Peers() {
		stops.Go(func() error { return s.Stop(peer.Name) })
	}
	return stops.Wait()
}
