package entry

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/transform"
)

func TestPrefixesStayWithTheirOwnerAndOneClientCannotPushOutAnother(t *testing.T) {
	forgotten := 0
	c := prefixes{forget: func(*prefix) { forgotten++ }}
	chat := slices.Repeat([]int32{1}, 100)
	ada := owner{client: "ada"}
	c.add(&prefix{owner: ada, tokens: chat})
	for i := range 100 {
		c.add(&prefix{owner: owner{client: "bob", scope: fmt.Sprint(i)}, tokens: chat})
	}
	if len(c.all) != maxPrefixes || forgotten != 101-maxPrefixes {
		t.Errorf("%d are kept, and %d were forgotten", len(c.all), forgotten)
	}
	for _, stranger := range []owner{{client: "bob"}, {client: "ada", scope: "99"}, {client: "ada", version: manifest.DescribeBytes(nil).CID}} {
		if c.take(stranger, chat) != nil {
			t.Errorf("%v was given another's prefix", stranger)
		}
	}
	if c.take(ada, chat[:40]) != nil {
		t.Error("a prompt that shares little took a long prefix")
	}
	if p := c.take(ada, chat); p == nil || len(p.tokens) != 99 || c.take(ada, chat) != nil {
		t.Errorf("got %+v", p)
	}
}

func TestNoCacheFromBeforeAnIsolationIsResumed(t *testing.T) {
	list := &isolation{dir: folder.Dir(t.TempDir()), log: slog.New(slog.DiscardHandler), changed: func() {}}
	list.until.Links = map[transform.LinkID]time.Time{}
	a, c, chat := &answers{members: &roster.Roster{}, audits: &audits{isolation: list}}, &prefixes{}, make([]int32, 2*minPrefix)
	defer c.close()
	for _, caught := range []bool{false, true, false} {
		c.add(&prefix{owner: a.ownerOf("ada", query.Request{}), tokens: chat})
		if caught {
			list.act(audit.Finding{Link: transform.LinkID{1}})
		}
		if resumed := c.take(a.ownerOf("ada", query.Request{}), chat) != nil; resumed == caught {
			t.Errorf("a cheat was caught: %t; the cache was resumed: %t", caught, resumed)
		}
	}
}
