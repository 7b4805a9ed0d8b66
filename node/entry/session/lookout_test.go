package session

import (
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Each holder of a route has a letter for each beat: it was heard, vouched for, or neither. Q is neither, and means that it must then be quiet.
func TestWhoIsQuiet(t *testing.T) {
	for name, c := range map[string]struct {
		rtt     time.Duration
		holders []string
	}{
		"silent, and back":                 {0, []string{"h....QQh.", "hhhhhhhhh"}},
		"two at once":                      {0, []string{"h....QQ", "h....QQ", "hhhhhhh"}},
		"late beats":                       {0, []string{"h....h....h"}},
		"far away":                         {300 * time.Millisecond, []string{"h.......h.......Q"}},
		"only the next holder hears it":    {0, []string{"hvvvvvvvv....Q", "hhhhhhhhhhhhhh"}},
		"every uplink is full":             {0, []string{"h..........", "h..........", "hvvvvvvvvvv"}},
		"a full uplink excuses none after": {0, []string{"hvvvvvv", "h....QQ"}},
	} {
		var lookout Lookout
		route := []peer.ID{"1", "2", "3"}[:len(c.holders)]
		for beat := range c.holders[0] {
			signs, want := map[peer.ID]Sign{}, ""
			for i, id := range route {
				letter := c.holders[i][beat]
				if signs[id] = (Sign{Heard: letter == 'h', Vouched: letter == 'v', RTT: c.rtt}); letter == 'Q' {
					want += string(id)
				}
			}
			if got := strings.Join(names(lookout.Look([][]peer.ID{route}, signs)), ""); got != want {
				t.Errorf("%s: at beat %d, %q are quiet, and not %q", name, beat, got, want)
			}
		}
	}
}
