package refresh

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// The protocol as a whole is tested in simnet/faults/sharefaults. These tests are of what that leaves to chance.

// A bench is a keeper whose holders obey at once, and whose shares are all right. A holder's name begins with its seat.
type bench struct {
	*Keeper
	now     time.Time
	held    map[peer.ID]*Holdings
	revoked map[peer.ID]bool
	orders  []Addressed
}

func newBench(pace Pace, founders ...peer.ID) *bench {
	b := &bench{now: time.Unix(1_800_000_000, 0), held: map[peer.ID]*Holdings{}, revoked: map[peer.ID]bool{}}
	source := rand.NewChaCha8([32]byte{})
	b.Keeper = NewKeeper(Config{Pace: pace, Secret: []byte("secret"), Rand: source, Revoked: func(id peer.ID) bool { return b.revoked[id] }})
	deal, _ := NewDeal(seated(founders), b.now, source)
	for _, id := range founders {
		b.arrive(id, Share{Record: deal})
	}
	b.run(time.Second, time.Second)
	return b
}

func seated(ids []peer.ID) (holders []Holder) {
	for _, id := range ids {
		holders = append(holders, Holder{id, int(id[0] - '0')})
	}
	return holders
}

func (b *bench) arrive(id peer.ID, shares ...Share) {
	b.held[id] = &Holdings{Shares: shares}
	_ = b.Hear(id, int(id[0]-'0'), Report{Holdings: *b.held[id]})
}

func (b *bench) run(d, tick time.Duration) {
	for end := b.now.Add(d); b.now.Before(end); b.now = b.now.Add(tick) {
		for plan := b.Plan(b.now); plan.Check != nil || len(plan.Orders) > 0; plan = b.Plan(b.now) {
			if plan.Check != nil {
				b.Checked(slices.Repeat([]Verdict{Right}, len(plan.Check.Subjects)), b.now)
			}
			for _, o := range plan.Orders {
				err := Obey(memory{b.held[o.To]}, o.Order)
				_ = b.Hear(o.To, int(o.To[0]-'0'), Report{Holdings: memory{b.held[o.To]}.Holdings()})
				b.Done(o.To, err, b.now)
			}
			b.orders = append(b.orders, plan.Orders...)
		}
	}
}

func (b *bench) seedsFor(id peer.ID) (steps []*Step) {
	for _, o := range b.orders {
		if o.To == id && o.Prepare != nil {
			steps = append(steps, o.Prepare)
		}
	}
	return steps
}

type memory struct{ held *Holdings }

func (m memory) Holdings() Holdings {
	return Holdings{slices.Clone(m.held.Shares), slices.Clone(m.held.Steps), m.held.Trial}
}

func (memory) HasRoom() bool { return true }

func (m memory) SaveStep(s Step) error {
	m.held.Steps = append(m.held.Steps, s)
	return nil
}

func (m memory) Build(s Step) error {
	m.held.Shares = append(m.held.Shares, Share{Record: s.Record})
	return nil
}

func (m memory) Fetch(r Record, _ peer.ID) error {
	m.held.Trial = &Share{Record: r}
	return nil
}

func (m memory) KeepTrial() error {
	m.held.Shares, m.held.Trial = append(m.held.Shares, *m.held.Trial), nil
	return nil
}

func (m memory) RemoveTrial() error {
	m.held.Trial = nil
	return nil
}

func (m memory) RemoveShare(e Epoch) error {
	m.held.Shares = slices.DeleteFunc(m.held.Shares, func(s Share) bool { return s.Record.Epoch() == e })
	return nil
}

func (m memory) RemoveStep(e Epoch) error {
	m.held.Steps = slices.DeleteFunc(m.held.Steps, func(s Step) bool { return s.Record.Epoch() == e })
	return nil
}

func TestAHolderThatKeepsComingBackCannotBreakTheDiskBudget(t *testing.T) {
	const bytes, days = 21e9, 3 // a share of an 8B model
	for _, flaps := range []bool{false, true} {
		b := newBench(PaceFor(bytes, 0), "1a", "2a", "3a", "3b")
		for range days * 24 {
			if flaps {
				b.Lose("3b")
			}
			b.run(30*time.Minute, 5*time.Minute)
			b.arrive("3b", b.held["3b"].Shares...)
			b.run(30*time.Minute, 5*time.Minute)
		}
		least, most := 0.4*days*DiskBytesPerDay, 0.5*days*DiskBytesPerDay
		if flaps {
			least, most = days*DiskBytesPerDay, days*DiskBytesPerDay+burst*bytes
		}
		if written := float64(len(b.seedsFor("1a"))) * bytes; written < least || written > most {
			t.Errorf("with flapping %v, %g bytes were written in %d days", flaps, written, days)
		}
	}
}

func TestADepartureIsRefreshedAtOnceWhateverTheBudget(t *testing.T) {
	b := newBench(PaceFor(21e9, 0), "1a", "2a", "3a", "3b", "3c", "3d", "3e", "3f", "3g")
	for i, id := range []peer.ID{"3b", "3c", "3d", "3e", "3f", "3g"} {
		if i%2 == 0 {
			b.revoked[id] = true
		} else {
			_ = b.Hear(id, 3, Report{Leaving: true})
			b.arrive(id, b.held[id].Shares...) // It cannot take that back.
		}
		b.run(2*time.Second, time.Second)
		if s := b.Status(b.now); s.Refreshes != uint64(i+1) || len(b.seedsFor(id)) != i || slices.Contains(b.View().Holders[2], id) {
			t.Fatalf("after %s went: %+v", string(id), s)
		}
	}
}

func TestAJoinerThatClaimsTheOldShareGetsNoSeed(t *testing.T) {
	b := newBench(PaceFor(1000, 0), "1a", "2a", "3a")
	b.arrive("2b", b.held["2a"].Shares[0])
	for range 100 {
		plan := b.Plan(b.now)
		if b.orders = append(b.orders, plan.Orders...); plan.Check != nil {
			b.Checked(plan.Check.Judge(func(i int) bool { return plan.Check.Subjects[i].ID != "2b" }, func(int, int) bool { return true }), b.now)
		}
		b.now = b.now.Add(time.Second)
	}
	if len(b.seedsFor("2a")) != 1 || len(b.seedsFor("2b")) > 0 {
		t.Errorf("the holder got %d seeds, and the joiner %d", len(b.seedsFor("2a")), len(b.seedsFor("2b")))
	}
}

func TestAKeyThatComesBackAtAnotherSeatGetsNothingOfItsOldEpoch(t *testing.T) {
	for _, founders := range [][]peer.ID{{"1a", "2a", "3a"}, {"1a", "1b", "2a", "3a"}} {
		b := newBench(PaceFor(1000, 0), founders...)
		old := b.epoch
		b.Lose("1a")
		b.held["1a"] = &Holdings{}
		_ = b.Hear("1a", 2, Report{})
		b.run(time.Minute, time.Second)
		for _, o := range b.orders {
			if o.To == "1a" && (o.Fetch != nil && o.Fetch.Record.Epoch() == old || o.Prepare != nil && o.Prepare.Record.From == old) {
				t.Errorf("with %d founders, it was told %+v", len(founders), o.Order)
			}
		}
		if canRefresh := len(founders) > Seats; slices.Contains(b.View().Holders[1], "1a") != canRefresh {
			t.Errorf("with %d founders, the holders in use are %q", len(founders), b.View().Holders[1])
		}
	}
}

func TestAHolderIsSpareOnlyBesideOneThatAnswers(t *testing.T) {
	b := newBench(PaceFor(1000, 0), "1a", "1b", "2a", "3a")
	b.arrive("2b") // It has no share.
	for _, want := range [][]bool{{true, true, false, false}, {false, false, false, false}} {
		b.Recheck()
		b.now = b.now.Add(time.Minute)
		var spare []bool
		for _, subject := range b.Plan(b.now).Check.Subjects {
			spare = append(spare, subject.Spare)
		}
		if !slices.Equal(spare, want) {
			t.Errorf("got %v, want %v", spare, want)
		}
		b.Checked([]Verdict{Silent, Silent, Right, Right}, b.now)
	}
}

func TestAHolderThatNeverEndsItsFetchDoesNotKeepASeatFromRepair(t *testing.T) {
	pace := PaceFor(1000, 0)
	b := newBench(pace, "1a", "1b", "2a", "3a")
	b.arrive("1b")
	for range 3 {
		b.Lose("1a") // Its order took too long, and it has come straight back.
		b.arrive("1a")
		for _, o := range b.Plan(b.now).Orders {
			if o.To == "1b" && o.Fetch != nil {
				return
			}
		}
		b.now = b.now.Add(pace.Transfer)
	}
	t.Error("the other holder was never told to fetch")
}

func TestALaterDealDisplacesAnEarlierOne(t *testing.T) {
	b := newBench(PaceFor(1000, 0), "1a", "2a", "3a")
	b.Lose("2a")
	b.Lose("3a")
	founders := []peer.ID{"1b", "2b", "3b"}
	deal, _ := NewDeal(seated(founders), b.now, strings.NewReader("sixteen bytes or more"))
	for _, id := range founders {
		b.arrive(id, Share{Record: deal})
	}
	b.run(5*time.Second, time.Second)
	if shares := b.held["1a"].Shares; len(shares) != 1 || shares[0].Record.Deal != deal.Deal || len(b.View().Holders[0]) != 2 {
		t.Errorf("the old holder has %+v", shares)
	}
}

func TestStatusSaysWhatARefreshWaitsFor(t *testing.T) {
	b := newBench(PaceFor(1000, 0), "1a", "2a", "3a")
	b.revoked["3a"] = true
	b.run(time.Minute, time.Second)
	if s := b.Status(b.now); !s.Epoch.IsZero() || s.Owed != Departure || s.Waits != "a holder in every seat" || b.now.Sub(s.OwedSince) != time.Minute {
		t.Errorf("%+v", s)
	}
}

func TestNothingPrintsASeed(t *testing.T) {
	order := Order{Prepare: &Step{Seed: Seed(bytes.Repeat([]byte{0x7b}, 32))}}
	var out bytes.Buffer
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "step", *order.Prepare, "seed", order.Prepare.Seed)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x", "%d"} {
		fmt.Fprintf(&out, verb, *order.Prepare)
	}
	for _, form := range []string{"7b7b7b", "0x7b, 0x7b", "123 123", "{{{{{{", "e3t7"} {
		if strings.Contains(out.String(), form) {
			t.Errorf("the seed is in %s", &out)
		}
	}
}

func FuzzAReportOrAnOrderNeverPanics(f *testing.F) {
	b := newBench(PaceFor(1000, 0), "1a", "2a", "3a")
	step := NewStep(Record{From: b.epoch, Time: b.base.Time + 1}, Seed{1}, b.config.Secret)
	share := Share{Record: Record{Time: 1}}
	for _, message := range []any{
		Report{Holdings: Holdings{Shares: []Share{share, share}, Steps: []Step{step}, Trial: &share}},
		Order{Prepare: &step}, Order{Fetch: &Fetch{}}, Order{Keep: &share}, Order{Commit: b.epoch},
	} {
		data, _ := json.Marshal(message)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b := newBench(PaceFor(1000, 0), "1a", "2a", "3a", "3b")
		var message struct {
			Report
			Order
		}
		if json.Unmarshal(data, &message) != nil {
			return
		}
		_ = Obey(memory{b.held["3b"]}, message.Order)
		_ = b.Hear("3b", 3, message.Report)
		if b.run(time.Minute, 5*time.Second); b.View().Epoch.IsZero() {
			t.Error("one holder stopped the stage")
		}
	})
}
