package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/simnet/bench/proxy"
)

const ordinaryName = "ordinary"

// shareBytes is the size of one share of each blind stage.
func (r *ring) shareBytes() (bytes int64) {
	for _, layout := range r.layouts {
		bytes += layout.Bytes()
	}
	return bytes
}

// crossings counts the times that a token goes from one peer to another, each after the last.
func (r *ring) crossings() (count int) {
	for _, layout := range r.layouts {
		count += 2 * len(layout.Sites)
	}
	if len(r.manifest.Stages) > 1 {
		count += len(r.manifest.Stages)
	}
	return count
}

// blindPair starts a ring with blind layers, and an ordinary one.
func (b *bench) blindPair(ctx context.Context, through *proxy.Proxy) (seated, ordinary *ring, err error) {
	if ordinary, err = b.startRing(ctx, setup{through: through}); err == nil {
		seated, err = b.startRing(ctx, setup{blind: true, through: through})
	}
	return seated, ordinary, err
}

// A split is something that the peers use, and the entry's part of it.
type split struct{ entry, all float64 }

// spending returns the peers' processor time so far, in seconds, and their resident memory, in bytes.
func (r *ring) spending() (cpu, memory split, err error) {
	for stage := range r.manifest.StagesAndSeats() {
		stat, err := r.stat(stage)
		if err != nil {
			return cpu, memory, err
		}
		if cpu.all, memory.all = cpu.all+stat.CPUTime(), memory.all+float64(stat.ResidentMemory()); stage == 0 {
			cpu.entry, memory.entry = cpu.all, memory.all
		}
	}
	return cpu, memory, nil
}

// metered adds the processor time that a ring spends on a side to a total.
func (r *ring) metered(measure side, total *split) side {
	return func(ctx context.Context) (float64, error) {
		before, _, err := r.spending()
		if err != nil {
			return 0, err
		}
		sample, err := measure(ctx)
		if err != nil {
			return 0, err
		}
		after, _, err := r.spending()
		total.entry, total.all = total.entry+after.entry-before.entry, total.all+after.all-before.all
		return sample, err
	}
}

func (s split) percent() Spread {
	if s.all == 0 { // The system counts processor time in hundredths of a second.
		return spread(0)
	}
	return spread(100 * s.entry / s.all)
}

func entryWork(work string, cpu split, tokens int) Figure {
	return Figure{
		Name: "the entry's part of the processor time, in " + work, Unit: "%", Gimbal: cpu.percent(),
		Note: fmt.Sprintf("%.1f of %.1f ms a token", 1000*cpu.entry/float64(tokens), 1000*cpu.all/float64(tokens)),
	}
}

func (b *bench) blindDecode(ctx context.Context) ([]Figure, error) {
	r, ordinary, err := b.blindPair(ctx, nil)
	if err != nil {
		return nil, err
	}
	var cpu split
	tokens := b.tokens(shortAnswer)
	shares := float64(blind.SeatCount * r.shareBytes())
	bound := func(context.Context) (float64, error) {
		bandwidth, err := memoryBandwidth()
		return bandwidth / shares, err
	}
	samples, err := b.inTurns(ctx, b.Rounds, r.metered(b.decoding(r, tokens), &cpu), b.decoding(ordinary, tokens), bound)
	if err != nil {
		return nil, err
	}
	f := Figure{Name: fmt.Sprintf("decode %d, no speculation", tokens), Unit: perSecond, Gimbal: spread(samples[0]...)}
	bounded := f.against("the shares' bound", samples[2]).atLeast(0.5)
	bounded.Note = fmt.Sprintf("the bound is the memory's bandwidth, measured in each round, over the shares' %.0f MB", shares/megabyte)
	return []Figure{bounded, f.against(ordinaryName, samples[1]), entryWork("decode", cpu, b.Rounds*(tokens+1))}, nil
}

// blindPrefill also reads the peers' memory, since a prompt needs the largest buffers.
func (b *bench) blindPrefill(ctx context.Context) ([]Figure, error) {
	r, ordinary, err := b.blindPair(ctx, nil)
	if err != nil {
		return nil, err
	}
	var cpu split
	tokens := b.tokens(usualPrompt)
	ours, theirs := b.prefilling(r, tokens), b.prefilling(ordinary, tokens)
	if _, err := b.inTurns(ctx, 1, ours, theirs); err != nil { // The prefill row warms up too.
		return nil, err
	}
	samples, err := b.inTurns(ctx, b.slowRounds(), r.metered(ours, &cpu), theirs)
	if err != nil {
		return nil, err
	}
	_, memory, err := r.spending()
	return []Figure{
		Figure{Name: fmt.Sprintf("prefill %d", tokens), Unit: perSecond, Gimbal: spread(samples[0]...)}.against(ordinaryName, samples[1]).atLeast(1.0 / 15),
		entryWork("prefill", cpu, b.slowRounds()*tokens),
		{
			Name: "the entry's part of the resident memory", Unit: "%", Gimbal: memory.percent(),
			Note: fmt.Sprintf("%.0f of %.0f MB; its shard has %.0f", memory.entry/megabyte, memory.all/megabyte, float64(r.manifest.Stages[0].Shard.Bytes)/megabyte),
		},
	}, err
}

// blindDelay takes one short answer at each distance, since a token crosses it hundreds of times.
func (b *bench) blindDelay(ctx context.Context) (figures []Figure, err error) {
	through := proxy.New(0)
	b.opened.PushFunc(through.Close)
	r, ordinary, err := b.blindPair(ctx, through)
	if err != nil {
		return nil, err
	}
	carrying := func(r *ring) side {
		return func(ctx context.Context) (float64, error) {
			if _, err := r.ask(ctx, b.request(1, 4)); err != nil { // A ring that has just started is still sending other things.
				return 0, err
			}
			tokens, before := b.tokens(shortAnswer/2), through.Carried()
			_, err := r.ask(ctx, b.request(1, tokens))
			return float64(through.Carried()-before) / float64(1000*tokens), err
		}
	}
	samples, err := b.inTurns(ctx, 1, carrying(r), carrying(ordinary))
	if err != nil {
		return nil, err
	}
	figures = []Figure{Figure{
		Name: "a token on the wire", Unit: "kB", Gimbal: spread(samples[0]...), Note: "between all peers, both ways, with libp2p's framing and encryption",
	}.against(ordinaryName, samples[1])}
	for _, fraction := range []int{25, 5, 1} {
		delay, tokens := b.Delay/time.Duration(fraction), max(b.tokens(fraction)/2, 2)
		through.SetDelay(delay)
		if samples, err = b.inTurns(ctx, 1, b.decoding(r, tokens), b.decoding(ordinary, b.tokens(shortAnswer/4))); err != nil {
			return figures, err
		}
		most := 1 / (float64(r.crossings()) * delay.Seconds())
		figures = append(figures, Figure{
			Name: fmt.Sprintf("decode %d, %s apart", tokens, delay), Unit: perSecond, Gimbal: spread(samples[0]...),
			Note: fmt.Sprintf("a token's %d crossings allow %.3g", r.crossings(), most),
		}.against(ordinaryName, samples[1]))
	}
	return figures, nil
}
