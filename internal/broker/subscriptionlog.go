package broker

// subscriptionsTable is the metadata table that maps a consumer group's name to its consumers.Record.
const subscriptionsTable = "subscriptions"
