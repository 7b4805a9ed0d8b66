package shares

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/transform/refresh"
)

const (
	probeTimeout = 15 * time.Second
	// A few sites at once hide the round trips, and delay a session's products little.
	probesAtOnce = 3
	// Probes that keep others waiting have this long for each byte of the share, besides a fixed time.
	probeTimePerByte = 4 * time.Nanosecond
)

// A siteProbe is the same eight random products for every subject.
type siteProbe struct {
	// ask returns nil for any failure.
	ask    func(context.Context, refresh.Subject) []byte
	passes func(a []byte, seatA int, b []byte, seatB int) bool
}

func (k *Keeper) probe(check *refresh.Check) []refresh.Verdict {
	patience := k.Pace.Patience + time.Duration(k.Key.Bytes())*probeTimePerByte
	return probeSites(k.ctx, check, len(k.Key.Sites), patience, func(site int) siteProbe {
		probe := k.Key.NewProbe(site)
		return siteProbe{passes: probe.Passes, ask: func(ctx context.Context, subject refresh.Subject) []byte {
			reply, _ := k.Ask(ctx, subject.ID, check.Epoch, probe.Request, probe.Values)
			return reply
		}}
	})
}

// probeSites probes every site of each subject's share. A subject that fails one is asked no more. Nor is a spare one that has
// kept the check waiting for longer than patience in all, since every refresh and every other holder waits for it too.
func probeSites(ctx context.Context, check *refresh.Check, count int, patience time.Duration, newProbe func(site int) siteProbe) []refresh.Verdict {
	var mu sync.Mutex
	verdicts, spent := make([]refresh.Verdict, len(check.Subjects)), make([]time.Duration, len(check.Subjects))
	ask := func(probe siteProbe, subject int) (reply []byte, asked bool) {
		mu.Lock()
		isOut, limit := verdicts[subject] > refresh.Right, probeTimeout
		if check.Subjects[subject].Spare {
			limit = min(limit, patience-spent[subject]/probesAtOnce)
		}
		mu.Unlock()
		if isOut || limit <= 0 {
			return nil, !isOut
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		began := time.Now()
		reply = probe.ask(ctx, check.Subjects[subject])
		mu.Lock()
		defer mu.Unlock()
		spent[subject] += time.Since(began)
		return reply, true
	}
	var sites errgroup.Group
	sites.SetLimit(probesAtOnce)
	for site := range count {
		sites.Go(func() error {
			probe, replies, asked := newProbe(site), make([][]byte, len(verdicts)), make([]bool, len(verdicts))
			var asking sync.WaitGroup
			for i := range check.Subjects {
				asking.Go(func() { replies[i], asked[i] = ask(probe, i) })
			}
			asking.Wait()
			found := check.Judge(func(i int) bool { return replies[i] != nil }, func(a, b int) bool {
				return probe.passes(replies[a], check.Subjects[a].Seat, replies[b], check.Subjects[b].Seat)
			})
			mu.Lock()
			defer mu.Unlock()
			for i, verdict := range found {
				if asked[i] {
					verdicts[i] = max(verdicts[i], verdict)
				}
			}
			return nil
		})
	}
	_ = sites.Wait() // None returns an error.
	return verdicts
}
