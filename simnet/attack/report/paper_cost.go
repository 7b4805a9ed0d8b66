package report

import (
	"context"
	"errors"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// Cost is what ports and their rotation cost the holder of stage 1.
type Cost struct {
	Quant string `json:"quant"`
	// RotationCPUSeconds is for both ends together, and RotationBytes for their messages without framing.
	RotationCPUSeconds float64 `json:"rotation_cpu_seconds"`
	RotationBytes      int     `json:"rotation_bytes"`
	// TokenBytes is one state on the wire, and PortBytes one port in memory with its serving copy.
	TokenBytes int   `json:"token_bytes"`
	PortBytes  int64 `json:"port_bytes"`
	ShardBytes int64 `json:"shard_bytes"`
	// The shares are the time of the two ports over that of the layers, for one token and for 128.
	DecodeShare  float64 `json:"decode_share"`
	PrefillShare float64 `json:"prefill_share"`
}

// measureCost times a holder's two ports against its layers, in the format that the user would publish.
func measureCost(ctx context.Context, lab *attacker.Lab, link rotated) (Cost, error) {
	const prefillTokens = 128
	network, err := lab.Start(ctx, attacker.Layout{})
	if err != nil {
		return Cost{}, err
	}
	held, err := network.Steal(1)
	if err != nil {
		return Cost{}, err
	}
	d, served := lab.Config.Width, 2
	if lab.Quant == model.F32 {
		served = 4
	}
	c := Cost{
		Quant: string(lab.Quant), RotationCPUSeconds: link.cpu.Seconds(), RotationBytes: link.bytes, TokenBytes: served * d,
		PortBytes: int64(4+served) * int64(d*d), ShardBytes: network.Manifest().Stages[1].Shard.Bytes,
	}
	var errDecode, errPrefill error
	c.DecodeShare, errDecode = portShare(lab, held, link.bridge, 1, 50)
	c.PrefillShare, errPrefill = portShare(lab, held, link.bridge, min(prefillTokens, lab.Window), 10)
	return c, errors.Join(errDecode, errPrefill)
}

// portShare is the time of two ports over that of the layers between them, each at its best in so many tries.
func portShare(lab *attacker.Lab, held *attacker.Copy, matrix dense.Matrix, tokens, tries int) (float64, error) {
	in, out := engine.NewPort(matrix.Data, matrix.Rows, lab.Quant), engine.NewPort(matrix.Data, matrix.Rows, lab.Quant)
	x, cache := dense.New(tokens, matrix.Cols), held.Engine.NewCache()
	defer cache.Free()
	ports, layers := time.Hour, time.Hour
	for range tries {
		for i := range x.Data {
			x.Data[i] = float32(lab.Rand.NormFloat64())
		}
		began := time.Now()
		in.Apply(lab.Pool, x.Data, x.Data)
		entered := time.Now()
		if err := held.Engine.Forward([]engine.Span{{Cache: cache, Count: tokens}}, x.Data); err != nil {
			return 0, err
		}
		left := time.Now()
		out.Apply(lab.Pool, x.Data, x.Data)
		ports, layers = min(ports, entered.Sub(began)+time.Since(left)), min(layers, left.Sub(entered))
	}
	return float64(ports) / float64(max(layers, 1)), nil
}
