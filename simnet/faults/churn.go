package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"
)

// Whole nodes take about 30 MB each.
const minSwarmPeers, maxSwarmPeers = 6, 500

// ChurnOptions describes a run of RunChurn. The zero value is 100 peers for three minutes.
type ChurnOptions struct {
	Peers int
	// Duration is how long peers go on being replaced, at a tenth of them a minute.
	Duration time.Duration
	// Seed picks the model, the prompts and the victims. Goroutines race, so it does not replay a run.
	Seed uint64
	// Log, unless nil, gets every peer's log.
	Log      *slog.Logger
	Progress func(step string, done, total int64)
}

// A ChurnReport is what the clients of a churning swarm saw.
type ChurnReport struct {
	Peers           int `json:"peers"`
	Entries         int `json:"entries"`
	Clients         int `json:"clients"`
	Replaced        int `json:"replaced"`
	EntriesReplaced int `json:"entries_replaced"`
	// JoinsRepeated counts the joins that needed a second invite.
	JoinsRepeated int `json:"joins_repeated"`
	// Right counts the answers that matched the whole model's, and FailedOver those of them that outlived a route.
	Right      int `json:"right"`
	FailedOver int `json:"failed_over"`
	// Unroutable counts the answers that failed while the living peers had no route.
	Unroutable int `json:"unroutable"`
	// The longest wait for a token within an answer: for the median answer, and for the worst.
	MedianPauseSeconds  float64 `json:"median_pause_seconds"`
	LongestPauseSeconds float64 `json:"longest_pause_seconds"`
	// Failures describes each answer that was wrong, or was lost although there was a route.
	Failures []string `json:"failures"`
}

// RunChurn runs whole nodes with a tiny model over simulated QUIC, in real time. It unplugs and replaces peers while
// clients ask, and checks every answer. Its error says that the run could not be finished; see also the report's Failures.
func RunChurn(ctx context.Context, o ChurnOptions) (ChurnReport, error) {
	peers, duration := cmp.Or(o.Peers, 100), cmp.Or(o.Duration, 3*time.Minute)
	if peers < minSwarmPeers || peers > maxSwarmPeers {
		return ChurnReport{}, fmt.Errorf("a swarm has from %d to %d peers, not %d", minSwarmPeers, maxSwarmPeers, peers)
	}
	if duration < 0 {
		return ChurnReport{}, errors.New("the duration must be positive")
	}
	interval := min(10*time.Minute/time.Duration(peers), duration)
	churn := churnPlan{
		Peers: peers, Entries: max(2, peers/25), Clients: 4, Deaths: int(duration / interval), Interval: interval,
		Seed: o.Seed, Log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), Progress: orSilent(o.Progress),
	}
	outcome, err := churn.run(ctx)
	report := ChurnReport{
		Peers: peers, Entries: churn.Entries, Clients: churn.Clients,
		Replaced: outcome.Deaths, EntriesReplaced: outcome.EntryDeaths, JoinsRepeated: outcome.Rejoins,
		Right: outcome.Right, FailedOver: outcome.FailedOver, Unroutable: outcome.Unroutable, Failures: append([]string{}, outcome.Failures...),
	}
	if pauses := slices.Sorted(slices.Values(outcome.Pauses)); len(pauses) > 0 {
		report.MedianPauseSeconds, report.LongestPauseSeconds = pauses[len(pauses)/2].Seconds(), pauses[len(pauses)-1].Seconds()
	}
	return report, err
}
