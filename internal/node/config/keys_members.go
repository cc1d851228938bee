package config

var membershipKeys = []key{
	{
		name: "preferredLeaderId", help: "the member that is given the lead whenever it is up and has caught up; set it alike on all",
		value: name(func(c *Config, v string) { c.Store.PreferredLeader = v }).orEmpty(),
		needs: only(inRaftMode),
	},
	{
		name: "dLegerJoin", byDefault: "false", help: "on an empty store, never found a group, as --join; dlnode's own key",
		value: boolean(func(c *Config, v bool) { c.Store.Join = v }),
		needs: only(inRaftMode),
	},
}
