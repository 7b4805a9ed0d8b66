package faults

import (
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gimbal/gimbal/node"
)

// These tests run on a virtual clock, on which computing takes no time, so a busy machine changes nothing.

func quiet(string, int64, int64) {}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// large returns the size that GIMBAL_TEST_PEERS asks for, or zero.
func large(t *testing.T) int {
	if os.Getenv("GIMBAL_TEST_PEERS") == "" {
		return 0
	}
	peers, err := strconv.Atoi(os.Getenv("GIMBAL_TEST_PEERS"))
	must(t, err)
	return peers
}

func TestNoAnswerIsLostUnderChurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		churn := churnPlan{Peers: 8, Entries: 2, Clients: 1, Deaths: 3, Interval: 6 * time.Second, Seed: 1, Progress: quiet}
		if peers := large(t); peers > 0 {
			churn.Peers, churn.Entries, churn.Clients = peers, max(2, peers/25), 4
			churn.Deaths, churn.Interval = 3*peers/10, 10*time.Minute/time.Duration(peers)
		}
		churn.Log = slog.New(slog.NewTextHandler(t.Output(), nil))
		o, err := churn.run(t.Context())
		pauses := slices.Sorted(slices.Values(o.Pauses))
		if o.Pauses = nil; err != nil || len(o.Failures) > 0 || o.Unroutable > 0 || o.Deaths != churn.Deaths || o.EntryDeaths == 0 || o.FailedOver == 0 {
			t.Errorf("%+v: %v", o, err)
		}
		if len(pauses) > 0 {
			t.Logf("%+v; longest pause in the median answer %s, in the worst %s", o, pauses[len(pauses)/2], pauses[len(pauses)-1])
		}
	})
}

func TestARouteNeedsBothEndsOfEveryLink(t *testing.T) {
	link := func(id, side, peer string) node.LinkStatus {
		return node.LinkStatus{ID: id, Side: side, Peer: peer, State: "live", Verified: true}
	}
	peers := map[string]node.Status{
		"a": {Stage: 0, Links: []node.LinkStatus{link("ca", "in", "c"), link("ab", "out", "b")}},
		"b": {Stage: 1, Links: []node.LinkStatus{link("ab", "in", "a"), link("bc", "out", "c")}},
		"c": {Stage: 2, Links: []node.LinkStatus{link("bc", "in", "b"), link("ca", "out", "a")}},
	}
	if !hasRoute(peers, "") || hasRoute(peers, "a") || hasRoute(peers, "c") {
		t.Error("a ring of three is a route, and needs all three")
	}
	if peers["c"].Links[0].Verified = false; hasRoute(peers, "") {
		t.Error("a link that one end has not verified was used")
	}
}

// Two hours outlast the lease, the DHT's records and table, libp2p's memory of addresses and its patience with UDP.
func TestAHolderComesBackAfterHoursOffline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log lockedBuffer
		c, err := startCluster(t.Context(), stages, 1, 1, slog.New(slog.NewTextHandler(&log, nil)), quiet)
		must(t, err)
		defer func() { must(t, c.opened.Unwind()) }()
		c.machine("stage-1").SetUnplugged(true)
		time.Sleep(2 * time.Hour)
		if s := c.Peer("stage-1").Status(); s.Serving || s.LeaseEnds.After(time.Now()) {
			t.Fatalf("the outage had no effect: %+v", s)
		}
		c.machine("stage-1").SetUnplugged(false)
		time.Sleep(30 * time.Second)
		for _, s := range c.statuses() {
			if !s.Serving {
				t.Errorf("half a minute later, stage %d is not serving: %s", s.Stage, s.Why)
			}
		}
		for _, words := range []string{`will keep trying" node=stage-1`, `"back in contact with an entry" node=stage-1 after=`} {
			if !strings.Contains(log.String(), words) {
				t.Errorf("the log lacks %s:\n%s", words, log.String())
			}
		}
	})
}

func TestTrafficIsMeasured(t *testing.T) {
	survey := trafficSurvey{Peers: 5, Settle: 10 * time.Second, Window: time.Minute, Progress: quiet}
	if peers := large(t); peers > 0 {
		survey.Peers, survey.Settle, survey.Window = peers, 2*time.Minute, 3*time.Minute
	}
	t.Run("whole", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			loads, err := survey.wholeNodes(t.Context())
			must(t, err)
			t.Logf("%+v", loads)
			l := loads.Holder
			if slices.ContainsFunc(l.figures(), func(figure *float64) bool { return *figure <= 0 }) || l.UDPBytes < l.DHTBytes+l.ReportBytes+l.LinkBytes+l.OtherBytes {
				t.Error("the figures do not add up")
			}
			// Every holder reports to the entry, and to nobody else.
			if ratio := loads.Entry.ReportBytes / l.ReportBytes / float64(survey.Peers-1); ratio < 0.9 || ratio > 1.1 {
				t.Errorf("the entry counts %.2f times the reports that its holders count", ratio)
			}
		})
	})
	t.Run("dht", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			loads, err := survey.dhtAlone(t.Context())
			must(t, err)
			if t.Logf("%+v", loads); loads.Holder.DHTBytes <= 0 || loads.Holder.OtherBytes > 0 {
				t.Error("it should measure the DHT and nothing else")
			}
		})
	})
}
