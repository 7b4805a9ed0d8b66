package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/roster"
	"github.com/gimbal/gimbal/internal/wire"
)

// A holder that takes its neighbour for unleased forks no link to it, so joiners would wait for the next renewal.
func TestANeighbourHearsOfALeaseThatComesInMidGreetingOrIsMissedOnce(t *testing.T) {
	r := newRing(t)
	r.publish()
	var founders [3]folder.Membership
	for i, name := range []string{"s0", "s1", "s2"} {
		var err error
		founders[i], err = r.folder(name).Membership()
		must(t, err)
	}
	entry, self, neighbour := founders[0], founders[1], founders[2]
	host, other := hostWithKey(t, self.Key), hostWithKey(t, neighbour.Key)
	host.Learn(other.Contact())
	members, err := roster.Open(t.Context(), r.folder("s1"), self, host)
	must(t, err)
	renew := func(ends int64) error {
		tenancy, err := custody.NewTenancy(entry.Key, entry.Grant, self.Member, members.RunKey(), time.Unix(ends, 0))
		return errors.Join(err, members.Renew(t.Context(), tenancy))
	}

	type greeting struct {
		Credential custody.Credential `json:"credential"`
	}
	var greetings, heard atomic.Int64
	hello := wire.Call[greeting, greeting]{Protocol: "/gimbal/hello/1", MaxRequest: 1 << 14, Timeout: patience, Rate: wire.Rate{PerSecond: 100, Burst: 100}}
	hello.Serve(other, nil, func(_ context.Context, _ peer.ID, request greeting) (greeting, error) {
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
	if _, err := members.Greet(t.Context(), neighbour.ID); err != nil || heard.Load() != 1000 {
		t.Fatalf("the neighbour heard of a lease until %d: %v", heard.Load(), err)
	}
	must(t, renew(2000))
	eventually(t, "the neighbour hears of the next lease", func() bool { return heard.Load() == 2000 })
}
