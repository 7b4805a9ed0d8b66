package node_test

import (
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

// It is not parallel, so that every new goroutine is its own.
func TestCloseLeavesNoGoroutineOfAPeerOrAClient(t *testing.T) {
	before, dir := goleak.IgnoreCurrent(), t.TempDir()
	must(t, testmodel.Write(filepath.Join(dir, "model"), 1))
	s, err := swarm.Start(t.Context(), swarm.Options{
		Publish:  publish.Options{Model: filepath.Join(dir, "model"), Out: filepath.Join(dir, "out"), Quant: model.F32},
		Replicas: 2, Peer: node.Config{Threads: 1, Rotate: 500 * time.Millisecond},
	})
	must(t, err)
	c, err := s.Client(t.Context(), "client")
	must(t, err)
	request := query.Request{Prompt: []int32{5, 6, 7}, MaxTokens: 4}
	_, err = c.Generate(t.Context(), request, func(int32) {})
	must(t, err)
	must(t, c.Close())
	must(t, s.Close())
	goleak.VerifyNone(t, before)
}
