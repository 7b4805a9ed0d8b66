// Package memo remembers which inputs have passed a costly check, such as that of a signature.
package memo

import (
	"crypto/sha256"
	"sync"
)

// A memo starts afresh once it holds this many results.
const limit = 4096

// A Memo is safe for concurrent use. The zero value is empty.
type Memo[T any] struct {
	mu     sync.Mutex
	passed map[[sha256.Size]byte]T
}

// Once runs a check unless it has already passed on the same inputs, which must be all that it depends on.
func (m *Memo[T]) Once(check func() (T, error), inputs ...[]byte) (T, error) {
	var sums []byte
	for _, input := range inputs {
		sum := sha256.Sum256(input)
		sums = append(sums, sum[:]...)
	}
	key := sha256.Sum256(sums)
	m.mu.Lock()
	result, ok := m.passed[key]
	m.mu.Unlock()
	if ok {
		return result, nil
	}
	result, err := check()
	if err != nil {
		return result, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.passed == nil || len(m.passed) >= limit {
		m.passed = map[[sha256.Size]byte]T{}
	}
	m.passed[key] = result
	return result, nil
}
