package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/bench/proxy"
	"github.com/gimbal/gimbal/transform/mesh"
)

const megabyte = 1e6

// stat is what Linux says of the process of a stage's or a seat's founder.
func (r *ring) stat(stage int) (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(r.running[r.name(stage, 1)].Process.Pid)
	if err != nil {
		return procfs.ProcStat{}, fmt.Errorf("this row needs Linux's /proc: %w", err)
	}
	return proc.Stat()
}

// usage is what a whole ring has spent.
type usage struct{ seconds, cpuSeconds, bytes, rotations float64 }

func (r *ring) usage(ctx context.Context, since time.Time) (u usage, err error) {
	for stage := range stages {
		status, errStatus := node.ReadStatus(ctx, r.dir(swarm.Name(stage, 1)))
		stat, errStat := r.stat(stage)
		if err := errors.Join(errStatus, errStat); err != nil {
			return u, err
		}
		for _, link := range status.Links {
			u.rotations += float64(link.Rotations) / 2 // Both ends count it.
		}
		u.cpuSeconds += stat.CPUTime()
	}
	u.seconds, u.bytes = time.Since(since).Seconds(), float64(r.through.Carried())
	return u, nil
}

// idle starts a ring with that period, and returns what it spends without clients until it has had enough.
func (b *bench) idle(ctx context.Context, period time.Duration, enough func(usage) bool) (spent usage, err error) {
	defer func() { err = errors.Join(err, b.opened.Unwind()) }()
	through := proxy.New(0)
	b.opened.PushFunc(through.Close)
	r, err := b.startRing(ctx, setup{through: through, flags: []string{"--rotate", period.String()}})
	if err != nil {
		return spent, err
	}
	b.progress("watching an idle ring", 0, 0)
	const settling = 2 * time.Second // for the warm-up's payments
	backoff.Sleep(ctx, settling/time.Duration(b.Shrink), nil)
	waiting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	began := time.Now()
	before, err := r.usage(ctx, began)
	for err == nil && !enough(spent) {
		backoff.Sleep(waiting, 250*time.Millisecond, nil)
		var now usage
		now, err = r.usage(ctx, began)
		spent = usage{now.seconds - before.seconds, now.cpuSeconds - before.cpuSeconds, now.bytes - before.bytes, now.rotations - before.rotations}
		err = errors.Join(err, waiting.Err())
	}
	return spent, err
}

// rotation compares an idle ring that rotates often with one that does not. A share of 1% is lost in the noise of a
// decode, so it is worked out from processor time.
func (b *bench) rotation(ctx context.Context) ([]Figure, error) {
	const period, rotations = 500 * time.Millisecond, 60
	busy, err := b.idle(ctx, period, func(u usage) bool { return u.rotations >= float64(b.tokens(rotations)) })
	if err != nil {
		return nil, err
	}
	still, err := b.idle(ctx, 1000*time.Hour, func(u usage) bool { return u.seconds >= busy.seconds/2 })
	if err != nil {
		return nil, err
	}
	scale := busy.seconds / still.seconds
	cpu, bytes := (busy.cpuSeconds-scale*still.cpuSeconds)/busy.rotations, (busy.bytes-scale*still.bytes)/busy.rotations
	share := stages * cpu / (mesh.DefaultRotate.Seconds() * float64(runtime.GOMAXPROCS(0)))
	return []Figure{
		Figure{
			Name: fmt.Sprintf("the cores' time spent on rotating every %s", mesh.DefaultRotate), Unit: "%", Gimbal: spread(100 * share),
			Note: fmt.Sprintf("%.0f ms of processor time for both ends of a link, over %.0f rotations", 1000*cpu, busy.rotations),
		}.atMost(1),
		Figure{Name: "a rotation on the wire", Unit: "kB", Gimbal: spread(bytes / 1000), Note: "both ways, with libp2p's framing and encryption"}.atMost(16),
	}, nil
}

// A footprint is a peer's peak resident memory during some work, and what is meant to be in it, in bytes.
type footprint struct{ resident, shard, ports, cache float64 }

// runUnderLoad starts a ring, has it answer so many sessions at once, and returns their time and each stage's footprint.
func (b *bench) runUnderLoad(ctx context.Context, sessions, prompt, answer int) (took time.Duration, peers [stages]footprint, err error) {
	defer func() { err = errors.Join(err, b.opened.Unwind()) }()
	r, err := b.startRing(ctx, setup{})
	if err != nil {
		return 0, peers, err
	}
	b.progress(fmt.Sprintf("%d x %d tokens", sessions, prompt+answer), 0, 0)
	working, finish := context.WithCancel(ctx)
	watched := make(chan error)
	go func() { watched <- r.watchMemory(working, &peers) }()
	took, err = b.atOnce(ctx, r, sessions, prompt, answer)
	finish()
	err = errors.Join(err, <-watched)
	const links, bytesPerCell = 2, 4 + 2 // a stored copy and a serving one
	cached := sessions * engine.WholePages(prompt+answer-1)
	for i, stage := range r.manifest.Stages {
		peers[i].shard, peers[i].ports = float64(stage.Shard.Bytes), float64(links*bytesPerCell*b.config.Width*b.config.Width)
		peers[i].cache = float64(int64(cached) * engine.CacheBytesPerToken(b.config, stage.Layers, r.manifest.Quant))
	}
	return took, peers, err
}

func (r *ring) watchMemory(ctx context.Context, peers *[stages]footprint) error {
	for working := true; working; {
		working = backoff.Sleep(ctx, 50*time.Millisecond, nil)
		for stage := range peers {
			stat, err := r.stat(stage)
			if err != nil {
				return err
			}
			peers[stage].resident = max(peers[stage].resident, float64(stat.ResidentMemory()))
		}
	}
	return nil
}

func (b *bench) memory(ctx context.Context) (figures []Figure, err error) {
	_, peers, err := b.runUnderLoad(ctx, 1, b.tokens(history), b.tokens(usualAnswer))
	if err != nil {
		return nil, err
	}
	for stage, p := range peers {
		figures = append(figures, Figure{
			Name: fmt.Sprintf("stage %d, beyond shard, ports and cache", stage), Unit: "MB", Gimbal: spread((p.resident - p.shard - p.ports - p.cache) / megabyte),
			Note: fmt.Sprintf("at most %.0f MB resident; the shard has %.0f, the ports %.0f, and the cache %.0f", p.resident/megabyte, p.shard/megabyte, p.ports/megabyte, p.cache/megabyte),
		}.atMost(100))
	}
	return figures, nil
}

// growth gives each size a fresh ring, so that none inherits another's memory.
func (b *bench) growth(ctx context.Context) (figures []Figure, err error) {
	const factor, sessions = 10, 3 // An entry runs 32 at once.
	type size struct{ sessions, prompt, answer int }
	prompt, short := b.tokens(usualPrompt), b.tokens(shortAnswer)
	for _, c := range []struct {
		name  string
		sizes [2]size
		work  float64
	}{
		{fmt.Sprintf("a prompt of %d", factor*prompt), [2]size{{1, prompt, 1}, {1, factor * prompt, 1}}, b.prefillWork(factor*prompt) / b.prefillWork(prompt)},
		{fmt.Sprintf("%d sessions", factor*sessions), [2]size{{sessions, short, short}, {factor * sessions, short, short}}, factor},
	} {
		var seconds, memory []float64
		var note string
		for _, s := range c.sizes {
			took, peers, err := b.runUnderLoad(ctx, s.sessions, s.prompt, s.answer)
			if err != nil {
				return figures, err
			}
			p := slices.MaxFunc(peers[:], func(p, q footprint) int { return int(p.cache - q.cache) })
			seconds, memory = append(seconds, took.Seconds()), append(memory, (p.resident-p.shard-p.ports)/megabyte)
			note = fmt.Sprintf("of which the cache is %.0f MB, in the stage with most layers", p.cache/megabyte)
		}
		figures = append(figures,
			Figure{Name: "time for " + c.name, Unit: "s", Gimbal: spread(seconds[1]), Note: "the target is the growth in multiplications"}.against("a tenth", seconds[:1]).atMost(c.work),
			Figure{Name: "memory beyond shard and ports for " + c.name, Unit: "MB", Gimbal: spread(memory[1]), Note: note}.against("a tenth", memory[:1]).atMost(factor))
	}
	return figures, nil
}

// prefillWork counts one layer's multiplications. Those of attention grow with the square of the prompt.
func (b *bench) prefillWork(tokens int) float64 {
	c, n := b.config, float64(tokens)
	matrices := model.Range{First: 1, End: 2}.Cost(c)
	return n*float64(matrices) + n*n*float64(c.Heads*c.HeadDim)
}
