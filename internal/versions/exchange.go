package versions

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/p2p"
	"github.com/gimbal/gimbal/internal/roster"
	"github.com/gimbal/gimbal/internal/wire"
)

// An exchange is a request or a reply. A reply has the proofs if the digests differ.
type exchange struct {
	Digest []byte  `json:"digest,omitempty"`
	Proofs []Proof `json:"proofs,omitempty"`
}

func call(m *manifest.Manifest) wire.Call[exchange, exchange] {
	size := 2 * (2*maxNames*(4<<10) + MaxKept*maxProofBytes(m)) // in base64
	return wire.Call[exchange, exchange]{
		Protocol: "/gimbal/versions/1", MaxRequest: size, MaxReply: size, Timeout: 30 * time.Second, Rate: wire.Rate{PerSecond: 50, Burst: 200},
	}
}

// Pull learns what a greeted entry knows. A tuner publishes by giving it a proof.
func (c *Catalogue) Pull(ctx context.Context, h host.Host, entry peer.ID, publish ...Proof) error {
	_, digest := c.list()
	reply, err := call(c.model).Do(ctx, h, entry, exchange{Digest: digest, Proofs: publish})
	if err == nil {
		_, err = c.merge(reply.Proofs)
	}
	return err
}

// A Service keeps a holder's catalogue. Tuners tell entries, which check that their grants still stand, and entries tell everyone else and learn from them.
type Service struct {
	*Catalogue
	dir     folder.Dir
	self    folder.Membership
	host    host.Host
	members *roster.Roster
	taking  sync.Mutex
}

// Open reads the folder's versions, and answers other members.
func Open(dir folder.Dir, self folder.Membership, h host.Host, members *roster.Roster) (*Service, error) {
	s := &Service{Catalogue: NewCatalogue(self.Manifest), dir: dir, self: self, host: h, members: members}
	var saved []Proof
	if err := dir.ReadIfPresent(folder.Versions, &saved); err != nil {
		return nil, err
	}
	if _, err := s.merge(saved); err != nil {
		return nil, dir.Damaged(folder.Versions, err)
	}
	allow := func(m custody.Member) bool { return m.IsEntry() || self.IsEntry() && m.IsClient() }
	call(self.Manifest).Serve(h, members.Guard("entries, and clients at an entry", allow), s.answer)
	return s, nil
}

func (s *Service) answer(_ context.Context, from peer.ID, request exchange) (reply exchange, err error) {
	if len(request.Proofs) > 0 {
		if err := s.take(from, request.Proofs); err != nil {
			return reply, err
		}
	}
	if reply.Proofs, reply.Digest = s.list(); bytes.Equal(reply.Digest, request.Digest) {
		reply.Proofs = nil
	}
	return reply, nil
}

func (s *Service) take(from peer.ID, proofs []Proof) error {
	s.taking.Lock()
	defer s.taking.Unlock()
	if sender, _ := s.members.Member(from); !sender.IsEntry() {
		v, err := s.admit(proofs[0])
		if err != nil {
			return wire.Refuse(wire.Invalid, "%v", err)
		}
		if v.Tuner != sender || len(proofs) > 1 {
			return wire.Refuse(wire.Denied, "a tuner publishes one version at a time, under the grant that it has shown")
		}
	}
	return s.keep(proofs)
}

// keep runs under taking.
func (s *Service) keep(proofs []Proof) error {
	_, fault := s.merge(proofs)
	all, _ := s.list()
	if err := s.dir.Write(folder.Versions, all); err != nil { // The cause would tell a stranger our paths.
		return wire.Refuse(wire.Unavailable, "this peer cannot write to its disk")
	}
	if fault != nil {
		return wire.Refuse(wire.Invalid, "%v", fault)
	}
	return nil
}

// Spread tells an entry's holders and the other entries of each change, until ctx ends.
func (s *Service) Spread(ctx context.Context, log *slog.Logger) {
	// A peer that failed is told again soon, and one that did not now and then, in case it has lost its file.
	const afterFailure, afterSuccess, atOnce = 5 * time.Second, 5 * time.Minute, 32
	changed := backoff.NewNudge()
	s.Watch(changed.Send)
	var last []byte
	var due map[peer.ID]*time.Time
	for ok := true; ok; ok = backoff.Sleep(ctx, 500*time.Millisecond, changed) {
		_, digest := s.list()
		if !bytes.Equal(digest, last) {
			last, due = digest, nil
		}
		var telling errgroup.Group
		telling.SetLimit(atOnce)
		before := due
		due = map[peer.ID]*time.Time{}
		for _, id := range s.members.Connected(func(custody.Member) bool { return true }) {
			next := before[id]
			if due[id] = next; next != nil && time.Now().Before(*next) {
				continue
			}
			next = new(time.Now().Add(afterSuccess))
			due[id] = next
			telling.Go(func() error {
				if err := s.tell(ctx, id); err != nil && !wire.IsUnsupported(err) {
					log.Debug("cannot tell a peer of the versions", "peer", p2p.Short(id), "error", err)
					*next = time.Now().Add(afterFailure)
				}
				return nil
			})
		}
		_ = telling.Wait() // None fails.
	}
}

// tell also learns what this entry has lost, or missed while it was away. It is brief, so that a silent peer holds up the next change for little.
func (s *Service) tell(ctx context.Context, id peer.ID) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, digest := s.list()
	reply, err := call(s.model).Do(ctx, s.host, id, exchange{Digest: digest})
	if err != nil || bytes.Equal(reply.Digest, digest) {
		return err
	}
	if err := s.relearn(reply.Proofs); err != nil {
		return err
	}
	if proofs, digest := s.list(); !bytes.Equal(reply.Digest, digest) {
		_, err = call(s.model).Do(ctx, s.host, id, exchange{digest, proofs})
	}
	return err
}

// relearn leaves out revoked tuners, who could otherwise publish through a holder.
func (s *Service) relearn(proofs []Proof) error {
	s.taking.Lock()
	defer s.taking.Unlock()
	proofs = slices.DeleteFunc(proofs[:min(len(proofs), 2*maxNames)], func(p Proof) bool {
		v, err := p.verify(s.model)
		return err != nil || s.members.Revoked(v.Tuner)
	})
	if len(proofs) == 0 {
		return nil
	}
	return s.keep(proofs)
}
