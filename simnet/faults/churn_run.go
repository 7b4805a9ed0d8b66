package faults

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

const (
	// An answer that takes this long counts as failed.
	answerPatience = 2 * time.Minute
	// A join fails if the invite's entry dies first. The volunteer then asks for another.
	joinAttempts = 3
)

// churnPlan describes a run. Every field is required.
type churnPlan struct {
	Peers, Entries, Clients int
	// Deaths peers are replaced, one in each Interval.
	Deaths   int
	Interval time.Duration
	Seed     uint64
	Log      *slog.Logger
	Progress progressFunc
}

// A churnOutcome is what the clients saw.
type churnOutcome struct {
	Deaths, EntryDeaths, Rejoins int
	// Right answers, and how many of them outlived a route or an entry.
	Right, FailedOver int
	// Unroutable answers failed when the living peers had no route.
	Unroutable int
	// Pauses holds, for each right answer, its longest wait for a token.
	Pauses []time.Duration
	// Failures describes each answer that was wrong, or was lost although there was a route.
	Failures []string
}

type churnRun struct {
	churnPlan
	cluster   *cluster
	questions []question
	// midAnswer tells whoever is waiting that an answer is well under way.
	midAnswer backoff.Nudge

	mu      sync.Mutex
	outcome churnOutcome
}

// run replaces peers without warning while clients ask. At the end every peer must serve.
func (o churnPlan) run(ctx context.Context) (_ churnOutcome, err error) {
	r := &churnRun{churnPlan: o, midAnswer: make(backoff.Nudge)}
	if r.cluster, err = startCluster(ctx, o.Peers, o.Entries, o.Seed, o.Log, o.Progress); err != nil {
		return churnOutcome{}, err
	}
	defer r.cluster.closeInto(&err)
	random := rand.New(rand.NewPCG(o.Seed, 0))
	if r.questions, err = newQuestions(ctx, r.cluster.model, random); err != nil {
		return churnOutcome{}, err
	}
	clients := make([]*client.Client, o.Clients)
	for i := range clients {
		if clients[i], err = r.cluster.Client(ctx, "client-"+strconv.Itoa(i)); err != nil {
			return churnOutcome{}, err
		}
		r.cluster.opened.Push(clients[i].Close)
	}
	asking, enough := context.WithCancel(ctx)
	var askers sync.WaitGroup
	for i, c := range clients {
		askers.Go(func() {
			for turn := i; asking.Err() == nil; turn += len(clients) {
				r.ask(ctx, c, r.questions[turn%len(r.questions)])
			}
		})
	}
	if err = r.replacePeers(ctx, random); err == nil {
		err = r.cluster.WaitServing(ctx)
	}
	enough()
	askers.Wait()
	return r.outcome, err
}

func (r *churnRun) note(change func(*churnOutcome)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.outcome)
}

func (r *churnRun) replacePeers(ctx context.Context, random *rand.Rand) error {
	replacements, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for death := 0; death < r.Deaths && backoff.Sleep(ctx, time.Until(began.Add(time.Duration(death+1)*r.Interval)), nil); {
		if death%2 == 0 { // Between two answers, a death would make no route fail.
			backoff.Sleep(ctx, r.Interval, r.midAnswer)
		}
		victim := r.chooseVictim(death, random)
		if victim == nil {
			began = began.Add(time.Second)
			if err := r.cluster.WaitServing(ctx); err != nil {
				replacements.Go(func() error { return err })
			}
			continue
		}
		r.Log.Info("unplugging", "node", victim.Name, "peer", victim.ID)
		if err := r.cluster.kill(victim); err != nil {
			replacements.Go(func() error { return err })
		}
		replacements.Go(func() error { return r.replace(ctx, victim.Stage) })
		death++
		r.Progress("replacing peers", int64(death), int64(r.Deaths))
	}
	return replacements.Wait()
}

// chooseVictim makes every tenth an entry, and takes every other one from the middle of an answer.
// It spares a peer without which there would be no route, since nobody could then join.
func (r *churnRun) chooseVictim(death int, random *rand.Rand) *swarm.Peer {
	peers, statuses := r.cluster.Peers(), r.cluster.statuses()
	random.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	if death%2 == 0 {
		slices.SortStableFunc(peers, func(a, b *swarm.Peer) int { return statuses[b.ID].Sessions - statuses[a.ID].Sessions })
	}
	for _, p := range peers {
		if (p.Stage == 0) == (death%10 == 0) && hasRoute(statuses, p.ID) {
			return p
		}
	}
	return nil
}

func (r *churnRun) replace(ctx context.Context, stage int) (err error) {
	r.note(func(o *churnOutcome) {
		if o.Deaths++; stage == 0 {
			o.EntryDeaths++
		}
	})
	for range joinAttempts {
		if err = r.cluster.join(ctx, stage); err == nil || ctx.Err() != nil {
			break
		}
		r.Log.Warn("a join failed", "error", err)
		r.note(func(o *churnOutcome) { o.Rejoins++ })
	}
	return err
}

func (r *churnRun) ask(ctx context.Context, c *client.Client, q question) {
	patient, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	var heard []int32
	var pause time.Duration
	last := time.Now()
	answer, err := c.Generate(patient, query.Request{Prompt: q.prompt, MaxTokens: len(q.answer)}, func(token int32) {
		heard, pause, last = append(heard, token), max(pause, time.Since(last)), time.Now()
		if len(heard) == (len(q.answer)+3)/4 {
			r.midAnswer.Send()
		}
	})
	routable := err != nil && hasRoute(r.cluster.statuses(), "")
	r.Log.Info("answered", "tokens", len(heard), "pause", pause, "failovers", answer.Failovers, "error", err)
	r.note(func(o *churnOutcome) {
		switch {
		case ctx.Err() != nil:
		case routable:
			o.Failures = append(o.Failures, fmt.Sprintf("an answer was lost after %d tokens although there was a route: %v", len(heard), err))
		case err != nil:
			o.Unroutable++
		case !slices.Equal(heard, q.answer):
			o.Failures = append(o.Failures, fmt.Sprintf("the answer to %v was %v instead of %v", q.prompt, heard, q.answer))
		default:
			o.Right, o.FailedOver, o.Pauses = o.Right+1, o.FailedOver+min(answer.Failovers, 1), append(o.Pauses, pause)
		}
	})
	if err != nil {
		backoff.Sleep(ctx, time.Second, nil)
	}
}

func (c *cluster) statuses() map[string]node.Status {
	statuses := map[string]node.Status{}
	for _, p := range c.Peers() {
		statuses[p.ID] = p.Status()
	}
	return statuses
}

// hasRoute reports whether live, verified links join these peers, less one, in a cycle through an entry.
// It asks the links' ends, and not an entry, whose picture may be the thing at fault.
func hasRoute(peers map[string]node.Status, without string) bool {
	for entry, status := range peers {
		if status.Stage != 0 || entry == without {
			continue
		}
		reached := map[string]bool{entry: true}
		for range stages {
			next := map[string]bool{}
			for id := range reached {
				for _, out := range peers[id].Links {
					confirms := func(in node.LinkStatus) bool { return in.ID == out.ID && usable(in) }
					if out.Side == string(transform.Out) && usable(out) && out.Peer != without && slices.ContainsFunc(peers[out.Peer].Links, confirms) {
						next[out.Peer] = true
					}
				}
			}
			reached = next
		}
		if reached[entry] {
			return true
		}
	}
	return false
}

func usable(link node.LinkStatus) bool { return link.Verified && link.State == string(mesh.Live) }
