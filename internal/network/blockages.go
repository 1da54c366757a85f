package network

// NothingBroken is the message of a condition whose paths have no broken hop. Some hops may still be unknown.
const NothingBroken = "osc-ccm sees no route, security group or other setting in the cloud that stops the traffic"

// Blockage is one broken hop, with the paths that it stops.
type Blockage[P any] struct {
	Hop   Hop
	Paths []P
}

// Blockages groups paths by the hop that stops them, so that one cause is reported once. It keeps the order of the
// paths, and leaves out those for which brokenHop returns false.
func Blockages[P any](paths []P, brokenHop func(P) (Hop, bool)) []Blockage[P] {
	var found []Blockage[P]
	index := map[Hop]int{}
	for _, path := range paths {
		hop, isBroken := brokenHop(path)
		if !isBroken {
			continue
		}
		if _, isKnown := index[hop]; !isKnown {
			index[hop] = len(found)
			found = append(found, Blockage[P]{Hop: hop})
		}
		blockage := &found[index[hop]]
		blockage.Paths = append(blockage.Paths, path)
	}
	return found
}
