package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// founder has a folder's roster run in the test's own process, with nothing else of a peer.
func (r *ring) founder(name string) *guest {
	self, err := r.folder(name).Membership()
	must(r.t, err)
	g := &guest{Membership: self, r: r, t: r.t, host: hostWithKey(r.t, self.Key)}
	g.members, err = roster.Open(r.folder(name), self, g.host, nil)
	must(r.t, err)
	return g
}

func (g *guest) renew(entry folder.Membership, ends time.Time) error {
	tenancy, err := custody.NewTenancy(entry.Key, entry.Grant, g.Member, g.members.RunKey(), ends)
	return errors.Join(err, g.members.Renew(g.t.Context(), tenancy))
}

// A holder that takes its neighbour for unleased forks no link to it, so joiners would wait for the next renewal.
func TestANeighbourHearsOfALeaseThatComesInMidGreetingOrIsMissedOnce(t *testing.T) {
	r := newRing(t)
	r.publish()
	entry, self, neighbour := r.founder("s0"), r.founder("s1"), r.founder("s2")
	self.host.Learn(neighbour.host.Contact())
	renew := func(ends int64) error { return self.renew(entry.Membership, time.Unix(ends, 0)) }

	type greeting struct {
		Credential custody.Credential `json:"credential"`
	}
	var greetings, heard atomic.Int64
	hello := wire.Call[greeting, greeting]{Protocol: wire.ID("hello"), MaxRequest: 1 << 14, Timeout: patience, Rate: wire.Rate{PerSecond: 100, Burst: 100}}
	hello.Serve(neighbour.host, nil, func(_ context.Context, _ peer.ID, request greeting) (greeting, error) {
		standing, err := request.Credential.Verify(self.Manifest)
		switch greetings.Add(1) {
		case 1:
			err = renew(1000)
		case 3:
			err = wire.RefuseBusy(time.Second, "not now")
		default:
			heard.Store(standing.LeaseEnds.Unix())
		}
		return greeting{custody.Credential{Grant: neighbour.Grant}}, err
	})
	if _, err := self.members.Greet(t.Context(), neighbour.ID); err != nil || heard.Load() != 1000 {
		t.Fatalf("the neighbour heard of a lease until %d: %v", heard.Load(), err)
	}
	must(t, renew(2000))
	eventually(t, "the neighbour hears of the next lease", func() bool { return heard.Load() == 2000 })
}

// An entry sends a revocation once, to the holders that it has admitted by then.
func TestALeaseBringsTheRevocationsThatAHolderMissed(t *testing.T) {
	r := newRing(t)
	r.publish()
	entry, holder := r.founder("s0"), r.founder("s1")
	holder.host.Learn(entry.host.Contact())
	_, err := holder.members.Greet(t.Context(), entry.ID)
	must(t, err)

	publisher, _, err := r.folder("publisher").Key()
	must(t, err)
	_, revoked, err := r.folder("s2").Key()
	must(t, err)
	revocation, err := signed.Sign(publisher, custody.Revocation{Model: entry.Manifest.CID, ID: revoked})
	must(t, err)
	must(t, entry.members.Accept([]signed.Value[custody.Revocation]{revocation}))

	must(t, holder.renew(entry.Membership, time.Now().Add(time.Hour)))
	eventually(t, "the holder saves the revocation", func() bool { return r.folder("s1").Has(folder.Revocations) })
	if !holder.members.IsRevoked(revoked) {
		t.Error("the revocation is not in force")
	}
}
