package cli

import (
	"errors"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"
)

func TestAChannelThatFailsDoesNotStopTheRest(t *testing.T) {
	var out, complaints strings.Builder
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())
	cmd.SetOut(&out)
	cmd.SetErr(&complaints)
	err := forEachChannel(cmd, []peer.ID{"a", "b", "c"}, func(id peer.ID) (string, error) {
		if id == "a" {
			return "paid", errors.New("stuck")
		}
		return "paid", nil
	})
	if err == nil || !strings.Contains(err.Error(), "1 of 3 failed") || strings.Count(out.String(), "paid") != 2 || !strings.Contains(complaints.String(), "stuck") {
		t.Errorf("got %v, with the output %q and %q", err, out.String(), complaints.String())
	}
}
