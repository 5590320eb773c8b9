mod crashes;
mod journals;
mod outages;
mod schedules;
