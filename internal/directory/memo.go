package directory

import (
	"crypto/sha256"
	"sync"
)

const maxRemembered = 2048

// A memo remembers which bytes have passed a costly check. The DHT checks one record several times as it stores it,
// and each of a holder's records repeats its grant.
type memo[T any] struct {
	mu     sync.Mutex
	passed map[[sha256.Size]byte]T
}

func (m *memo[T]) once(data []byte, check func() (T, error)) (T, error) {
	key := sha256.Sum256(data)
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
	if m.passed == nil || len(m.passed) >= maxRemembered {
		m.passed = map[[sha256.Size]byte]T{}
	}
	m.passed[key] = result
	return result, nil
}
