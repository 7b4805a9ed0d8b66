package blind

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A Key is what an entry keeps of a blind stage, in place of its matrices. It is secret: whoever has it can pass off a wrong product.
type Key struct {
	Layout
	sites []siteKey
}

// Secret is the same in every entry, and no holder can know it.
func (k *Key) Secret() [32]byte {
	return sha256.Sum256(append([]byte("gimbal/blind-secret/1"), k.sites[0].encode()...))
}

// Steps returns the value of one unit of each row's integers at a site. It is for reading only.
func (k *Key) Steps(site int) []float32 { return k.sites[site].steps }

type siteKey struct {
	// steps has the value of one unit of each row's integers.
	steps []float32
	// forward has a secret r and r'W, and backward a secret s and W s.
	forward, backward check
	// longestColumn is rounded up, and at least 1.
	longestColumn int64
}

// A check holds if the product of out and a result is that of in and the input.
type check struct{ out, in []uint64 }

// fields lists what a shard stores, in order and little-endian.
func (k *siteKey) fields() []any {
	return []any{k.steps, k.forward.out, k.forward.in, k.backward.out, k.backward.in, &k.longestColumn}
}

func (k *siteKey) encode() (data []byte) {
	for _, field := range k.fields() {
		data, _ = binary.Append(data, binary.LittleEndian, field) // Each has a fixed size.
	}
	return data
}

func decodeSiteKey(s Site, data []byte) (siteKey, error) {
	k := siteKey{
		steps:    make([]float32, s.Outputs),
		forward:  check{make([]uint64, s.Outputs), make([]uint64, s.Inputs)},
		backward: check{make([]uint64, s.Inputs), make([]uint64, s.Outputs)},
	}
	for _, field := range k.fields() {
		n, err := binary.Decode(data, binary.LittleEndian, field)
		if err != nil {
			return k, err
		}
		data = data[n:]
	}
	if k.longestColumn < 1 || k.longestColumn > s.modulus()/2 {
		return k, fmt.Errorf("no column can be %d long", k.longestColumn)
	}
	return k, nil
}

// ReadKeys reads the key of each blind stage from an entry's shard.
func ReadKeys(shard engine.Shard, stages []model.Range) (keys []*Key, err error) {
	err = shard.Read(func(tensors map[string]gguf.Tensor) error {
		for _, layers := range stages {
			layout, err := NewLayout(shard.Config, layers)
			if err != nil {
				return err
			}
			key := &Key{Layout: layout, sites: make([]siteKey, len(layout.Sites))}
			for i, s := range layout.Sites {
				name := model.BlindKeyName(layers.First+i/layout.SitesInLayer(), i%layout.SitesInLayer())
				if key.sites[i], err = decodeSiteKey(s, tensors[name].Data); err != nil {
					return fmt.Errorf("shard %s: tensor %q is damaged (%w): fetch or publish it again", shard.Path, name, err)
				}
			}
			keys = append(keys, key)
		}
		return nil
	})
	return keys, err
}
