package attack_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// ignoreBridges has every shard and no port, and hopes that the stages share a basis.
func ignoreBridges(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
	network, err := lab.Start(ctx, attacker.Layout{})
	if err != nil {
		return attacker.Outcome{}, err
	}
	shards, err := network.Shards()
	if err != nil {
		return attacker.Outcome{}, err
	}
	guess := attacker.Pipeline{Shards: shards}
	for range shards {
		guess.Bridges = append(guess.Bridges, dense.Identity(lab.Config.Width))
	}
	results := attacker.Results{Scorer: network}
	if err := results.Score(ctx, attacker.Point{Series: "no bridges"}, guess); err != nil {
		return attacker.Outcome{}, err
	}
	return results.Outcome(ctx, "The shards were run one after another, with nothing between them.")
}

// This attack can be copied into any module. To give it the flags and the report of `simnet attack`, pass it to simnet.NewCommand.
func ExampleRunMethod() {
	method := attacker.Method{
		Name: "ignore-bridges", Attacker: "runs every shard in turn",
		Reach: attacker.Reach{Entry: true},
		Setup: func(*pflag.FlagSet) attacker.Run { return ignoreBridges },
	}
	result, err := attack.RunMethod(context.Background(), method, attack.Options{Model: "small:2048", Windows: 1})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("It has the bridges:", result.Points[0].Values["agreement"] > 0.5)
	// Output: It has the bridges: false
}
