package blind

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// A Seed is a key for AES-256 in counter mode. Each is used for one purpose, once.
type Seed = [32]byte

// uniform expands a seed. It discards the values that are out of range, so it has no bias.
type uniform struct {
	stream cipher.Stream
	block  [2048]byte
	unread []byte
}

func (u *uniform) start(seed *Seed) {
	block, _ := aes.NewCipher(seed[:]) // Only a key's size can be wrong.
	u.stream, u.unread = cipher.NewCTR(block, make([]byte, aes.BlockSize)), nil
}

// startFresh takes its seed from the system.
func (u *uniform) startFresh() {
	var seed Seed
	_, _ = rand.Read(seed[:]) // It never fails.
	u.start(&seed)
	clear(seed[:])
}

func (u *uniform) erase() { *u = uniform{} }

// take returns the stream's next bytes: at least one, and at most n.
func (u *uniform) take(n int) []byte {
	if len(u.unread) == 0 {
		u.unread = u.block[:]
		clear(u.unread)
		u.stream.XORKeyStream(u.unread, u.unread)
	}
	taken := u.unread[:min(n, len(u.unread))]
	u.unread = u.unread[len(taken):]
	return taken
}

// residues gives the same values however they are divided among calls.
func (u *uniform) residues(tier kernel.Tier, dst []byte, prime int32) {
	for len(dst) > 0 {
		dst = dst[tier.Sift(dst, u.take(len(dst)), prime):]
	}
}

// checkVector has no zero, so that no single wrong value passes a check. Do not call it after residues.
func (u *uniform) checkVector(n int) []uint64 {
	vector := make([]uint64, 0, n)
	for len(vector) < n {
		if v := binary.LittleEndian.Uint64(u.take(8)) & checkPrime; v != 0 && v != checkPrime {
			vector = append(vector, v)
		}
	}
	return vector
}
