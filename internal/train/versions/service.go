package versions

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// A Service keeps a holder's catalogue. Tuners tell entries, which check their grants and their names, and entries tell everyone else and learn from them.
// The publisher may tell anyone.
type Service struct {
	*Catalogue
	dir     folder.Dir
	self    folder.Membership
	host    host.Host
	members *roster.Roster
	taking  sync.Mutex
	routes  atomic.Pointer[func(cid.Cid) error]
}

// Open reads the folder's versions, and answers other members.
func Open(dir folder.Dir, self folder.Membership, h host.Host, members *roster.Roster) (_ *Service, err error) {
	s := &Service{dir: dir, self: self, host: h, members: members}
	if s.Catalogue, err = Load(dir, self.Manifest, members.Revoked); err != nil {
		return nil, err
	}
	for _, v := range s.all() { // What an entry stored before there were titles, it had admitted.
		if self.IsEntry() && v.Owned() && !v.vouched() {
			if v, err = entitle(self, v, v, time.Now()); err != nil {
				return nil, err
			}
			s.put(v)
		}
	}
	s.CheckRoutesWith(func(cid.Cid) error { return wire.Refuse(wire.Unavailable, "the entry is still starting") })
	guard := members.Guard("entries, and clients at an entry", func(m custody.Member) bool { return m.IsEntry() || self.IsEntry() && m.IsClient() })
	call(self.Manifest).Serve(h, func(ctx context.Context, from peer.ID) error {
		if from == self.Manifest.Publisher {
			return nil
		}
		return guard(ctx, from)
	}, s.answer)
	return s, nil
}

// CheckRoutesWith gives an entry's surveys the function that says why it has no route for a version.
func (s *Service) CheckRoutesWith(check func(cid.Cid) error) { s.routes.Store(&check) }

func (s *Service) answer(ctx context.Context, from peer.ID, request exchange) (reply exchange, err error) {
	sender, _ := s.members.Member(from)
	isPublisher := from == s.model.Publisher
	isEntry := sender.ID == from && sender.IsEntry()
	switch {
	case isPublisher || isEntry:
		err = s.keep(request.News)
	case len(request.Proofs) > 1:
		err = wire.Refuse(wire.Denied, "a tuner publishes one version at a time")
	case len(request.Proofs) == 1:
		if err = s.publish(sender, request.Proofs[0]); err == nil { // Once a tuner has its reply, this entry must not be the only one that knows.
			s.tellOthers(ctx)
		}
	}
	if err != nil {
		return reply, err
	}
	if reply.Digest = s.digest(); !bytes.Equal(reply.Digest, request.Digest) {
		reply.News = s.news()
	}
	for _, v := range s.Stored() {
		if s.Stopped(v) != nil {
			reply.Condition.Stopped = append(reply.Condition.Stopped, v.CID)
		}
	}
	if request.Survey && s.self.IsEntry() {
		if reply.Condition.Faults = s.faults(); !isEntry {
			s.dropServedElsewhere(ctx, reply.Condition.Faults)
		}
	}
	return reply, nil
}

func (s *Service) faults() map[string]string {
	faults := map[string]string{}
	for _, v := range s.Served() {
		if err := (*s.routes.Load())(v.CID); err != nil {
			faults[v.CID.String()] = err.Error()
		}
	}
	return faults
}

// dropServedElsewhere forgets the faults that another entry does not have, since a client goes on to that one.
func (s *Service) dropServedElsewhere(ctx context.Context, faults map[string]string) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	for _, id := range s.members.Connected(custody.Member.IsEntry) {
		if len(faults) == 0 {
			return
		}
		digest := s.digest()
		if theirs, err := call(s.model).Do(ctx, s.host, id, exchange{Digest: digest, Survey: true}); err == nil && bytes.Equal(theirs.Digest, digest) {
			maps.DeleteFunc(faults, func(id, _ string) bool { return theirs.Condition.Faults[id] == "" })
		}
	}
}

func (s *Service) publish(sender custody.Member, proof Proof) error {
	s.taking.Lock()
	defer s.taking.Unlock()
	v, err := s.admit(s.self, sender, proof, time.Now())
	if err != nil {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	return s.save(News{Proofs: []Proof{v.proof}})
}

// keep takes what another holder or the publisher knows.
func (s *Service) keep(news News) error {
	if len(news.Proofs)+len(news.Key.Payload) == 0 {
		return nil
	}
	s.taking.Lock()
	defer s.taking.Unlock()
	if s.self.IsEntry() {
		news.Proofs = s.adopt(s.self, news.Proofs, time.Now())
	}
	return s.save(news)
}

// save runs under taking.
func (s *Service) save(news News) error {
	_, fault := s.merge(news)
	if err := s.Save(s.dir); err != nil { // The cause would tell a stranger our paths.
		return wire.Refuse(wire.Unavailable, "this peer cannot write to its disk")
	}
	if fault != nil {
		return wire.Refuse(wire.Invalid, "%v", fault)
	}
	return nil
}
