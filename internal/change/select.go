package change

// Select returns a plan of the steps that match. It also leaves out each step that needs one that is left out.
func (p Plan) Select(match func(Step) bool) Plan {
	var selected Plan
	newIDs := map[StepID]StepID{}
	for i, step := range p.Steps {
		var needs []StepID
		for _, need := range step.Needs {
			if id, kept := newIDs[need]; kept {
				needs = append(needs, id)
			}
		}
		if len(needs) < len(step.Needs) || !match(step) {
			continue
		}
		step.Needs = needs
		newIDs[StepID(i)] = StepID(len(selected.Steps))
		selected.Steps = append(selected.Steps, step)
	}
	return selected
}
