package roster

import (
	"bytes"
	"sync"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/member/attest"
)

func TestWaitingChallengesShareOneReport(t *testing.T) {
	const waiting = 20
	var reports int
	p := &prover{waiting: &batch{}, sign: func(nonces []byte) (attest.Evidence, error) {
		reports++
		return attest.Evidence{Report: bytes.Clone(nonces)}, nil
	}}
	p.signing.Lock() // The processor is busy.
	var asking sync.WaitGroup
	for range waiting {
		asking.Go(func() {
			nonce := attest.NewNonce()
			if reply, err := p.answer(nonce); err != nil || !bytes.Contains(reply.Report, nonce) || !bytes.Equal(reply.Report, reply.Nonces) {
				t.Errorf("a challenge is not covered: %v", err)
			}
		})
	}
	for queued := 0; queued < waiting*attest.NonceBytes; time.Sleep(time.Millisecond) {
		p.mu.Lock()
		queued = len(p.waiting.Nonces)
		p.mu.Unlock()
	}
	p.signing.Unlock()
	asking.Wait()
	if late, err := p.answer(attest.NewNonce()); err != nil || len(late.Nonces) != attest.NonceBytes || reports != 2 {
		t.Errorf("%d reports, the last for %d bytes of nonces: %v", reports, len(late.Nonces), err)
	}
}
