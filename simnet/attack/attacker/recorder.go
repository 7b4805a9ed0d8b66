package attacker

import (
	"context"
	"fmt"
	"sync"

	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A Recorder keeps what one holder sees of the prompts that are sent through it, one at a time.
type Recorder struct {
	mu       sync.Mutex
	sessions []recording
}

type recording struct{ in, out dense.Matrix }

// Tap is the Tap to give to Network.Serve.
func (r *Recorder) Tap(position int, in, out dense.Matrix) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if position == 0 {
		r.sessions = append(r.sessions, recording{in, out})
		return
	}
	for i, s := range r.sessions {
		if s.in.Rows == position {
			r.sessions[i] = recording{dense.Stack(s.in, in), dense.Stack(s.out, out)}
		}
	}
}

// Send asks for one token after a prompt, and returns the prompt's states as they reached and left the holder.
// It tells its session from an entry's canaries by length.
func (r *Recorder) Send(ctx context.Context, ask Ask, prompt []int32) (in, out dense.Matrix, err error) {
	r.take()
	if _, err := ask(ctx, Request{Prompt: prompt, MaxTokens: 1}); err != nil {
		return in, out, err
	}
	for _, s := range r.take() {
		if s.in.Rows == len(prompt) {
			return s.in, s.out, nil
		}
	}
	return in, out, fmt.Errorf("the holder saw no session of %d tokens", len(prompt))
}

func (r *Recorder) take() []recording {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.sessions
	r.sessions = nil
	return taken
}
