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
)

// probe runs eight random products on every site of each subject's share. A subject that fails one is asked no more.
func (k *Keeper) probe(check *refresh.Check) []refresh.Verdict {
	var mu sync.Mutex
	verdicts := make([]refresh.Verdict, len(check.Subjects))
	isOut := func(subject int) bool {
		mu.Lock()
		defer mu.Unlock()
		return verdicts[subject] > refresh.Right
	}
	var sites errgroup.Group
	sites.SetLimit(probesAtOnce)
	for site := range k.Key.Sites {
		sites.Go(func() error {
			ctx, cancel := context.WithTimeout(k.ctx, probeTimeout)
			defer cancel()
			probe, replies, asked := k.Key.NewProbe(site), make([][]byte, len(verdicts)), make([]bool, len(verdicts))
			var asking sync.WaitGroup
			for i, subject := range check.Subjects {
				if asked[i] = !isOut(i); asked[i] {
					asking.Go(func() { replies[i], _ = k.Ask(ctx, subject.ID, check.Epoch, probe.Request, probe.Values) }) // Any error is silence.
				}
			}
			asking.Wait()
			found := check.Judge(func(i int) bool { return replies[i] != nil }, func(a, b int) bool {
				return probe.Passes(replies[a], check.Subjects[a].Seat, replies[b], check.Subjects[b].Seat)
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
