package versions

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/manifest"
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

func (s *Service) answer(ctx context.Context, from peer.ID, request exchange) (reply exchange, err error) {
	if len(request.Proofs) > 0 {
		if err := s.take(from, request.Proofs); err != nil {
			return reply, err
		}
		if !s.members.IsHolder(from) { // Once a tuner has its reply, this entry must not be the only one that knows.
			s.tellEntries(ctx)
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
