package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/printable"
)

func writeRing(out io.Writer, s *swarm.Swarm) {
	m := s.Manifest
	w := console.NewTable(out)
	console.Printf(w, "\n%s in %s:  you ⇄ entry", m.Name, m.Quant)
	for stage := 1; stage < len(m.Stages); stage++ {
		console.Printf(w, " → stage %d", stage)
	}
	console.Printf(w, " → entry\n\nPEER\tID\tHOLDS\tSHARD\tTOKENS/S\tLINKS OUT (ROTATIONS SO FAR)\n")
	var period float64
	for _, peer := range s.Peers() {
		status := peer.Status()
		holds := fmt.Sprintf("layers %d-%d", status.Layers[0], status.Layers[1])
		if peer.Stage == 0 {
			holds += ", embedding, head"
		}
		var links []string
		for _, link := range status.Links {
			if to := s.Peer(link.Peer); link.Side == "out" && to != nil {
				links, period = append(links, fmt.Sprintf("%s (%d)", to.Name, link.Rotations)), max(period, link.PeriodSeconds)
			}
		}
		console.Printf(w, "%s\t%s\t%s\t%s\t%.0f\t%s\n", peer.Name, printable.ShortID(peer.ID), holds, printable.Size(m.Stages[peer.Stage].Shard.Bytes), status.Speed, strings.Join(links, ", "))
	}
	console.Printf(w, "\nEach link's two ends change their secret every %.3g s.\n\n", period)
	_ = w.Flush()
}

func writeTrip(w io.Writer, s *swarm.Swarm, answer client.Generation) {
	var names []string
	for _, id := range answer.Route {
		if peer := s.Peer(id.String()); peer != nil {
			names = append(names, peer.Name)
		}
	}
	var rotations uint64
	for _, peer := range s.Peers() {
		for _, link := range peer.Status().Links {
			if link.Side == "out" {
				rotations += link.Rotations
			}
		}
	}
	speed := ""
	if decoding := answer.Total - answer.FirstToken; len(answer.Tokens) > 1 {
		speed = fmt.Sprintf(", then %.0f tokens a second", float64(len(answer.Tokens)-1)/decoding.Seconds())
	}
	console.Printf(w, "[%d tokens: first in %.2f s%s | %s | rotations: %d on this route meanwhile, %d in all]\n",
		len(answer.Tokens), answer.FirstToken.Seconds(), speed, strings.Join(names, " → "), answer.Rotations, rotations)
}

func writeContributions(out io.Writer, s *swarm.Swarm, peers []*swarm.Peer) {
	contributions, err := s.Contributions(peers)
	if err != nil {
		console.Printf(out, "%v\n", err)
		return
	}
	names := map[string]string{}
	for _, peer := range peers {
		names[peer.ID] = peer.Name
	}
	w := console.NewTable(out)
	console.Printf(w, "\nCONTRIBUTOR\tTOKENS SO FAR\tCREDITS\n")
	for _, c := range contributions {
		note := ""
		if c.SelfReported {
			note = " (self-reported)"
		}
		console.Printf(w, "%s\t%d\t%d%s\n", cmp.Or(names[c.Peer.String()], printable.ShortID(c.Peer.String())), c.Tokens, c.Amount, note)
	}
	_ = w.Flush()
}
