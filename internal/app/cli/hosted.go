package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/node"
)

// peerDirs returns the folder of each peer in dir: publish's founders, or else dir itself and those of its further models.
// It leaves out the peers that have left, unless all have.
func peerDirs(dir string) (dirs []string) {
	if dirs = founderDirs(dir); len(dirs) > 0 {
		return dirs
	}
	for i, d := range folder.Dir(dir).Models() {
		if self, err := d.Membership(); !d.IsRetired() && (i == 0 || err != nil || !self.IsClient()) {
			dirs = append(dirs, string(d))
		}
	}
	if len(dirs) == 0 {
		return []string{dir}
	}
	return dirs
}

// A hosting is the peers that a `serve` process runs for one publication.
type hosting []node.Config

// planHostings configures every peer in some folders, after joining if there is an invite. The first hosting is the invite's.
func planHostings(ctx context.Context, config node.Config, dirs []string) (hostings []hosting, err error) {
	if config.Invite != "" {
		return planWithInvite(ctx, config, dirs)
	}
	if hostings, err = findHostings(config, dirs); err != nil {
		return nil, err
	}
	return hostings, share(config, hostings)
}

func findHostings(config node.Config, dirs []string) (hostings []hosting, _ error) {
	for i, dir := range dirs {
		if slices.ContainsFunc(dirs[:i], func(earlier string) bool { return filepath.Clean(earlier) == filepath.Clean(dir) }) {
			continue
		}
		if config.Dir = dir; len(founderDirs(dir)) > 0 {
			founders, err := founderConfigs(config)
			if err != nil {
				return nil, err
			}
			hostings = append(hostings, founders)
			continue
		}
		for _, config.Dir = range peerDirs(dir) {
			hostings = append(hostings, hosting{config})
		}
	}
	return hostings, nil
}

func planWithInvite(ctx context.Context, config node.Config, dirs []string) ([]hosting, error) {
	joiner := config
	var err error
	if joiner.Dir, err = joinerDir(config.Invite, dirs); err != nil {
		return nil, err
	}
	if ticket, err := custody.ParseTicket(config.Invite); err == nil && ticket.Invite.Role == custody.AttestedHolder {
		if len(dirs) > 1 {
			return nil, errors.New("an attested peer runs alone in its VM; give it one --dir at most")
		}
		return []hosting{{joiner}}, nil
	}
	config.Invite = ""
	others, err := findHostings(config, dirs)
	if err != nil {
		return nil, err
	}
	others = slices.DeleteFunc(others, func(h hosting) bool { return h[0].Dir == joiner.Dir || folder.Dir(h[0].Dir).IsRetired() })
	if len(others) == 0 {
		return []hosting{{joiner}}, nil
	}
	// Its share of the memory depends on its stage, so it joins first. It takes no stage that the others leave no room for.
	trial := joiner
	if taken := leastMemory(slices.Concat(others...)...); config.Memory > 0 {
		trial.Memory = max(config.Memory-taken, 1)
		defer func() {
			if err != nil {
				joiner.Log.Info("the other stages here take their part of --memory", "taken", printable.Size(taken))
			}
		}()
	}
	if err = node.Join(ctx, trial); err != nil {
		return nil, err
	}
	hostings := append([]hosting{{joiner}}, others...)
	return hostings, share(config, hostings)
}

// joinerDir returns the folder that has joined the invite's model or, failing that, a new one in the first of dirs that is a peer's.
func joinerDir(invite string, dirs []string) (string, error) {
	var chosen folder.Dir
	for _, dir := range dirs {
		if d := join.FolderFor(folder.Dir(dir), invite); len(founderDirs(dir)) == 0 && (chosen == "" || d.Has(folder.Grant) && !chosen.Has(folder.Grant)) {
			chosen = d
		}
	}
	if chosen == "" && dirs[0] != "" {
		return "", fmt.Errorf("%s holds a model's founders, which need no invite; leave out --join, or join with a new --dir", dirs[0])
	}
	return string(chosen), nil
}

// leastMemory counts nothing for a folder that cannot be read, whose peer mends it or says what is wrong.
func leastMemory(peers ...node.Config) (sum int64) {
	for _, c := range peers {
		if self, err := folder.Dir(c.Dir).Membership(); err == nil && !self.IsClient() {
			least, _ := node.Memory(self.Manifest, self.Stage)
			sum += least
		}
	}
	return sum
}

// share divides among the peers what the flags give the whole process. Each gets the memory that it needs, and an equal part of the rest.
func share(config node.Config, hostings []hosting) error {
	all := slices.Concat(hostings...)
	if len(all) == 1 && len(founderDirs(config.Dir)) == 0 {
		return nil
	}
	listen, err := p2p.ParseAddrs(config.Listen)
	if err != nil {
		return err
	}
	least := leastMemory(all...)
	if config.Memory > 0 && config.Memory < least {
		return fmt.Errorf("these %d peers need about %s of memory together, and --memory allows %s; raise it", len(all), printable.Size(least), printable.Size(config.Memory))
	}
	// The ports stay with the peer that had them before another model was joined.
	ported := hostings[0][0].Dir
	if hostings[0][0].Invite != "" && folder.Dir(ported).IsFurther() {
		ported = hostings[1][0].Dir
	}
	draft := config.Draft
	for i, h := range hostings {
		for j := range h {
			c := &h[j]
			self, err := folder.Dir(c.Dir).Membership()
			if c.Log = config.Log.With("folder", filepath.Base(c.Dir)); len(hostings) > 1 {
				c.Log = config.Log.With("folder", c.Dir)
			}
			if c.Dir != ported {
				c.Listen, c.Announce = p2p.OnAnyPort(listen), nil
			}
			if i > 0 { // They are addresses in one model's network.
				c.Peers = nil
			}
			if c.Draft = ""; err == nil && self.IsEntry() { // It fits one model's tokenizer.
				c.Draft, draft = draft, ""
			}
			if config.Memory > 0 {
				c.Memory = leastMemory(*c) + (config.Memory-least)/int64(len(all))
			}
		}
	}
	return nil
}
